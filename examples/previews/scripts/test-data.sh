#!/usr/bin/env bash
# Creates or drops a pull request's test data. It stands for anything that a command makes, such as a database, which
# towpath cannot see and so cannot delete.
set -euo pipefail

data=${TMPDIR:-/tmp}/previews-example-$(id -u)/pr-$TOWPATH_PULL_REQUEST
case $1 in
create) mkdir -p "$data" && cp news.txt "$data" ;;
drop) rm -rf "$data" ;;
esac
echo "$1: $data"
