# A customer is waiting, so this goes ahead of everything else.
document:
  dsl: '1.0.3'
  namespace: shop
  name: order
  version: '1.0.0'
  metadata:
    penstock:
      priority: high
      labels: { customer: '${ .customer }' }
input:
  schema:
    document:
      type: object
      required: [id, customer, cents]
      properties: { id: { type: string }, customer: { type: string }, cents: { type: integer } }
do:
  - check:
      fork:
        branches:
          - reserveStock: { call: service, with: { ms: 60 } }
          - screenFraud: { call: service, with: { ms: 90 } }
      output: { as: $input }
  - pay:
      try:
        - chargeCard:
            call: service
            with:
              ms: 120
              outage: ${ if .cents % 9 == 4 then "the payment provider did not answer" else null end }
      catch:
        retry: { delay: { seconds: 1 }, limit: { attempt: { count: 3 } } }
      output: { as: $input }
  - ship:
      run:
        await: false
        workflow: { namespace: shop, name: shipment, version: '1.0.0', input: { order: '${ .id }', cents: '${ .cents }' } }
      output: { as: '{ order: $input.id, charged: $input.cents }' }
