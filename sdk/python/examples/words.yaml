document:
  dsl: '1.0.3'
  namespace: examples
  name: words
  version: '1.0.0'
  metadata: { penstock: { pool: texts } }
do:
  - count:
      call: count_words
      with: { pages: '${ .pages }' }
  - rank:
      call: most_common
      with: { counts: '${ . }' }
