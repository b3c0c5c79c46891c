# An order is priced; stock is reserved while the card is charged; then it is packed and shipped.
# Shell commands stand in for the services, so it needs no network.
#
#   penstock run examples/packing.yaml --key order-1
#
# Kill it halfway and run the same command again: it carries on where it was.
document:
  dsl: '1.0.3'
  namespace: examples
  name: packing
  version: '1.0.0'
  metadata:
    penstock:
      priority: high
input:
  from: |
    { id: "A-1001", items: [{ sku: "kettle", cents: 3900, quantity: 1 }, { sku: "mug", cents: 850, quantity: 4 }] } + .
timeout:
  after: { hours: 24 }
do:
  - price:
      set: '${ . + { cents: ([.items[] | .cents * .quantity] | add) } }'
  - refuseEmpty:
      if: (.cents // 0) <= 0
      raise:
        error:
          type: https://example.com/errors/empty-order
          status: 422
          title: The order has nothing to pay for
  - secure:
      fork:
        branches:
          - reserve:
              run:
                shell:
                  command: sleep 1; echo "hold-$1"
                  arguments: ['${ .id }']
          - pay:
              try:
                # The provider is busy at first. The key is the same for every attempt, and after a crash,
                # so a provider that honours it charges once.
                - charge:
                    run:
                      shell:
                        command: |
                          sleep 0.3
                          seen="${TMPDIR:-/tmp}/penstock-example-$PENSTOCK_IDEMPOTENCY_KEY"
                          if mkdir "$seen" 2>/dev/null; then echo "the provider is busy" >&2; exit 75; fi
                          rmdir "$seen"
                          echo "paid-$1"
                        arguments: ['${ .cents }']
              catch:
                errors:
                  with: { status: 500 }
                retry:
                  delay: { milliseconds: 500 }
                  backoff: { exponential: {} }
                  limit:
                    attempt: { count: 4 }
      output:
        as: '$input + { reservation: .[0], payment: .[1] }'
  - pack:
      for: { each: item, in: .items }
      do:
        - pick:
            run:
              shell:
                command: sleep 1; echo "$2 x $1"
                arguments: ['${ $item.sku }', '${ $item.quantity }']
            output:
              as: '. as $line | $input | .packed += [$line]'
  - awaitCourier:
      wait: { seconds: 2 }
  - announce:
      emit:
        event:
          with:
            source: https://example.com/shop
            type: com.example.order.shipped
            data: { order: '${ .id }' }
      output:
        as: $input
output:
  as: '{ id, cents, reservation, payment, packed, status: "shipped" }'
