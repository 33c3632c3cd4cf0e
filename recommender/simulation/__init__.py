"""Sites whose true click rates are known."""
