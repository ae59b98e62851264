"""The library behind wordlab's experiments. It never prints and parses no flags."""
