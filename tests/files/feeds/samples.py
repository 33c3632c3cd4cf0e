"""One story in each kind of feed, and a publisher's server on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RSS = """<?xml version="1.0" encoding="UTF-8"?>
<rss version="2.0" xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:media="http://search.yahoo.com/mrss/">
<channel><title>News</title><link>https://news.example/</link>
<item>
  <guid isPermaLink="false">a1</guid><title>Café &amp; cup final</title>
  <link>https://news.example/final?utm_source=rss&amp;utm_medium=rss</link>
  <pubDate>Sat, 14 Mar 2026 08:30:00 +0100</pubDate>
  <category>Sports</category><category>Cups</category><dc:creator>Ana Ruiz</dc:creator>
  <description><![CDATA[<p>It went to <b>pen</b>alties.</p><script>track()</script>
    <p>Leeds&nbsp;won.</p>]]></description>
  <enclosure url="https://news.example/talk.mp3" type="audio/mpeg" length="1"/>
  <media:content url="https://news.example/final.jpg" medium="image"/>
</item>
</channel></rss>
"""
ATOM = """<?xml version="1.0" encoding="UTF-8"?>
<feed xmlns="http://www.w3.org/2005/Atom" xml:base="https://news.example/">
<title>News</title><author><name>Ana Ruiz</name></author><link rel="next" href="page2.xml"/>
<entry>
  <id>urn:a1</id><title type="html">Caf&amp;eacute; &amp;amp; &lt;i&gt;cup&lt;/i&gt; final</title>
  <link rel="replies" href="comments"/><link href="final"/><link rel="enclosure" type="image/jpeg" href="final.jpg"/>
  <published>2026-03-14T08:30:00+01:00</published><updated>2026-03-14T08:45:00Z</updated>
  <category term="Sports"/><category term="Cups"/>
  <content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml">
    <p>It went to penalties.</p><p>Leeds won.</p></div></content>
</entry>
</feed>
"""
JSON_FEED = json.dumps(
    {
        "items": [
            {
                "id": 1,
                "title": "Café & cup final",
                "url": "https://news.example/final",
                "date_published": "2026-03-14T07:30:00Z",
                "tags": ["Sports", "Cups"],
                "authors": [{"name": "Ana Ruiz"}],
                "content_html": "<img src=/dot.gif width=1><img src=/final.jpg>It went to penalties.<br>Leeds won.",
            }
        ],
        "version": "https://jsonfeed.org/version/1.1",
    }
)
SITEMAP = """<?xml version="1.0" encoding="UTF-8"?>
<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" xmlns:n="http://www.google.com/schemas/sitemap-news/0.9"
  xmlns:image="http://www.google.com/schemas/sitemap-image/1.1">
<url><loc>https://news.example/about</loc></url>
<url>
  <image:image><image:loc>https://news.example/final.jpg</image:loc></image:image><loc>https://news.example/final</loc>
  <n:news><n:publication_date>2026-03-14T08:30+01:00</n:publication_date>
    <n:title>Café &amp; cup final</n:title><n:keywords>Sports, Cups</n:keywords></n:news>
</url>
</urlset>
"""


def rss(*items):
    """A feed of items, each given as its XML or as an id and a title."""
    inner = [one if isinstance(one, str) else f"<guid>{one[0]}</guid><title>{one[1]}</title>" for one in items]
    lines = "".join(f"<item>{one}</item>\n" for one in inner)
    return f'<rss version="2.0"><channel>\n{lines}</channel></rss>'


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        page = self.server.pages.get(self.path.partition("?")[0], (404, {}, ""))
        with suppress(OSError):  # the client may have given up
            if callable(page):
                page(self)
            else:
                self.answer(*(page if isinstance(page, tuple) else (200, {}, page)))

    def answer(self, status, headers, body):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def publishing():
    """Give a server. Each of its `pages` is a body, a status with headers and a body, or a function of the handler."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.pages, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
