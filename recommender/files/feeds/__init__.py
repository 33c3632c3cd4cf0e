"""Reads RSS, Atom, JSON Feed and news sitemaps as changes to articles, and polls the feeds that a site lists."""
