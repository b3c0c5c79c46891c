# An order reserves stock, is charged, and waits up to three days for the payment provider's signed webhook.
# On any failure, and on `penstock cancel`, the stock is released and any charge is refunded.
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
use:
  secrets: [payKey]
  retries:
    whileDown:
      when: .status == 408 or .status == 429 or .status >= 500
      delay: { seconds: 1 }
      backoff: { exponential: {} }
      limit: { attempt: { count: 8 } }
input:
  schema:
    document: { type: object, required: [id, items, cents] }
  from: '. + { reservation: "\($vars.stockUrl)/reservations/\(.id | @uri)" }'
do:
  - fulfil:
      metadata: { penstock: { catchCancel: true } }
      try:
        # A retry repeats both calls with their idempotency keys, so neither takes effect twice.
        - secure:
            try:
              - reserve:
                  call: http
                  with:
                    method: put
                    endpoint: ${ .reservation }
                    body: { items: '${ .items }' }
                  output: { as: $input }
              - charge:
                  call: http
                  with:
                    method: post
                    endpoint:
                      uri: ${ $vars.payUrl + "/charges" }
                      authentication: { bearer: { use: payKey } }
                    body: { order: '${ .id }', cents: '${ .cents }' }
                  output: { as: '{ order: $input.id, charge: .id }' }
                  export: { as: '{ charge }' }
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
        - refuseUnpaid:
            if: .status != "succeeded"
            raise:
              error: { type: 'https://example.com/errors/unpaid', status: 402, title: The payment failed }
      catch:
        do:
          - undo:
              try:
                - release:
                    call: http
                    with: { method: delete, endpoint: '${ .reservation }' }
                - refund:
                    if: $context.charge and $error.type != "https://example.com/errors/unpaid"
                    call: http
                    with:
                      method: post
                      endpoint:
                        uri: ${ $vars.payUrl + "/refunds" }
                        authentication: { bearer: { use: payKey } }
                      body: { charge: '${ $context.charge }' }
              catch: { retry: whileDown }
          # Without this the error would count as handled, and the order as completed.
          - fail:
              raise: { error: '${ $error }' }
