#!/usr/bin/env bash
# Makes site/ from src/. One build serves every environment: configure.sh fills in @BANNER@ and @CURRENCY@.
set -euo pipefail

revision=${CODEBUILD_RESOLVED_SOURCE_VERSION:-unknown}

# page ROOT TITLE BODY
page() {
  cat <<HTML
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>$2</title>
<link rel="stylesheet" href="$1/style.css">
<header><a href="$1/index.html">Canal supplies</a>: @BANNER@</header>
<h1>$2</h1>
$3
<footer>Revision $revision</footer>
</html>
HTML
}

mkdir -p site/products
cp src/style.css site/

list=
# The last line may lack its line feed, and a spreadsheet may leave CRs and empty lines.
while IFS=, read -r id name cents description || [[ $id ]]; do
  [[ $id$name$cents ]] || continue
  if [[ ! $cents =~ ^[1-9][0-9]*$ ]]; then
    echo "src/products.csv: the price of $id is '$cents', not a number of cents" >&2
    exit 1
  fi
  price=$(printf '%d.%02d @CURRENCY@' $((cents / 100)) $((cents % 100)))
  page .. "$name" "<p>$description</p><p>$price</p>" > "site/products/$id.html"
  list+="<li><a href=\"products/$id.html\">$name</a>, $price</li>"
done < <(tail -n +2 src/products.csv | tr -d '\r')

page . "All products" "<ul>$list</ul>" > site/index.html
