%YAML 1.2
---
base: &base {a: 011, 'b': "\u00e9\t", c: ~}
merged:
  <<: [*base]
  ? d
  : !Ref [x, !!str null]
text: >-
  folded
  twice # no comment

kept: |+
  line
list:
- - 1.10 # a comment
  - 'it''s'
