#!/usr/bin/env bash
# Builds one page from news.txt.
set -euo pipefail

# A branch's name and an input are anybody's text, so they are escaped like the news.
escape() { sed 's/&/\&amp;/g; s/</\&lt;/g'; }

mkdir -p public
{
    echo '<!doctype html><meta charset="utf-8"><title>Canal news</title>'
    [[ -z $BANNER ]] || echo "<h1>$(escape <<<"$BANNER")</h1>"
    escape <news.txt | sed 's|.*|<p>&</p>|'
    echo "<footer>Built from $(escape <<<"$TOWPATH_REF")</footer>"
} >public/index.html
