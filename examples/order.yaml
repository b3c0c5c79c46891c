# An order reserves stock, is charged, and waits up to three days for the payment provider's signed webhook.
# On any failure, and on `penstock cancel`, the charge is refunded and the stock is released.
# Start it with the order's id as its `--key`, so that one order has one instance.
#
#   penstock test examples/order.test.yaml
#
# A host needs the variables `stockUrl` and `payUrl`, the secret `payKey`, and a `[hooks.NAME]` that turns the
# provider's webhook, `{"id": "evt-1", "charge": "ch-1", "status": "succeeded"}`, into a com.example.payment event.
document:
  dsl: '1.0.3'
  namespace: examples
  name: order
  version: '1.0.0'
  metadata:
    penstock: { onFault: undo }
use:
  secrets: [payKey]
  retries:
    whileDown:
      when: .status == 408 or .status == 429 or .status >= 500
      delay: { seconds: 1 }
      backoff: { exponential: {} }
      limit: { attempt: { count: 8 } }
  # Each gets the `input` and the `output` of the task that it undoes.
  functions:
    release:
      call: http
      with: { method: delete, endpoint: '${ .input.reservation }' }
    refund:
      if: $context.status != "failed"
      call: http
      with:
        method: post
        endpoint:
          uri: ${ $vars.payUrl + "/refunds" }
          authentication: { bearer: { use: payKey } }
        body: { charge: '${ .output.charge }' }
input:
  schema:
    document: { type: object, required: [id, items, cents] }
  from: '. + { reservation: "\($vars.stockUrl)/reservations/\(.id | @uri)" }'
do:
  # A retry repeats both calls with their idempotency keys, so neither takes effect twice.
  - secure:
      try:
        - reserve:
            metadata: { penstock: { undo: release } }
            call: http
            with:
              method: put
              endpoint: ${ .reservation }
              body: { items: '${ .items }' }
            output: { as: $input }
        - charge:
            metadata: { penstock: { undo: refund } }
            call: http
            with:
              method: post
              endpoint:
                uri: ${ $vars.payUrl + "/charges" }
                authentication: { bearer: { use: payKey } }
              body: { order: '${ .id }', cents: '${ .cents }' }
            output: { as: '{ order: $input.id, charge: .id }' }
      catch: { retry: whileDown }
  - awaitPayment:
      listen:
        to:
          one:
            # Only a hook can publish under this source, so no other caller can say that the order is paid.
            with: { type: com.example.payment, source: '/hooks/.*' }
            correlate:
              charge: { from: .data.charge, expect: '${ .charge }' }
      timeout: { after: { days: 3 } }
      output: { as: '$input + { status: .[0].status }' }
      export: { as: '{ status }' }
  - refuseUnpaid:
      if: .status != "succeeded"
      raise:
        error: { type: 'https://example.com/errors/unpaid', status: 402, title: The payment failed }
