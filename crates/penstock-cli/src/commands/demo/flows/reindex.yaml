# Bulk work. It gives up its worker between two pages whenever an order or a shipment needs one.
document:
  dsl: '1.0.3'
  namespace: catalog
  name: reindex
  version: '1.0.0'
  metadata:
    penstock:
      priority: low
      fairnessKey: ${ .store }
      labels: { store: '${ .store }' }
input:
  schema:
    document:
      type: object
      required: [store]
      properties: { store: { type: string }, shelf: { type: integer } }
do:
  - eachPage:
      for: { each: page, in: '[range(4)]' }
      do:
        - readPage: { call: service, with: { ms: 150 } }
        - writeIndex: { call: service, with: { ms: 300 } }
      output: { as: '$input + { pages: 4 }' }
