# Books a carrier, and waits without a worker until the parcel arrives.
document:
  dsl: '1.0.3'
  namespace: shop
  name: shipment
  version: '1.0.0'
  metadata:
    penstock:
      priority: medium
      labels: { order: '${ .order }' }
input:
  schema:
    document:
      type: object
      required: [order, cents]
      properties: { order: { type: string }, cents: { type: integer } }
do:
  - pack: { call: service, with: { ms: 250 }, output: { as: $input } }
  - weighValue:
      switch:
        - cheap: { when: .cents < 5000, then: bookCarrier }
  - insure: { call: service, with: { ms: 100 }, output: { as: $input } }
  - bookCarrier:
      metadata: { penstock: { limit: carrier } }
      call: service
      with:
        ms: 400
        outage: ${ if .cents % 61 == 2 then "the carrier's booking service is down" else null end }
      output: { as: $input }
  - awaitDelivery:
      listen:
        to:
          one:
            with: { type: com.example.parcel.delivered }
            correlate:
              order: { from: .subject, expect: '${ .order }' }
      timeout: { after: { hours: 1 } }
      output: { as: '{ order: $input.order, delivered: true }' }
