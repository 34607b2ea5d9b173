version: 0.0
os: linux
files:
  - source: public
    destination: /srv/site
