document:
  dsl: '1.0.3'
  namespace: examples
  name: greet
  version: '1.0.0'
  metadata: { penstock: { pool: greetings } }
do:
  - greet:
      call: greet
      with: { name: '${ .name }' }
