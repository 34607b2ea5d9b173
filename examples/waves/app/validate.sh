#!/usr/bin/env bash
# Fails the deployment unless the installed page is whole.
set -euo pipefail

# On a laptop the appspec's destinations are under $TOWPATH_TARGET. On an instance it is not set.
if ! grep -q '</html>' "${TOWPATH_TARGET:-}/var/www/portal/index.html"; then
  echo "The front page is cut short" >&2
  exit 1
fi
