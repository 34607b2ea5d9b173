version: 0.0
os: linux

files:
  - source: index.html
    destination: /var/www/portal
file_exists_behavior: OVERWRITE

hooks:
  ValidateService:
    - location: validate.sh
      timeout: 60
