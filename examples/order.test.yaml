vars: { stockUrl: 'https://stock.example', payUrl: 'https://pay.example' }
secrets: { payKey: test-key }
stubs:
  reserve: {}
  charge: { output: { id: ch-1 } }
  release: {}
  refund: {}
tests:
  - is paid two days later:
      input: &order { id: A-7, items: [{ sku: kettle, quantity: 1 }], cents: 3900 }
      events:
        - { at: 1d, type: com.example.payment, source: /hooks/pay, data: { charge: ch-9, status: failed } }
        - { at: 2d, type: com.example.payment, source: /hooks/pay, data: { charge: ch-1, status: succeeded } }
      expect:
        output: { order: A-7, charge: ch-1, status: succeeded }
        elapsed: 2d
        calls:
          - reserve: { with: { method: put, endpoint: 'https://stock.example/reservations/A-7' } }
          - charge: { with: { body: { cents: 3900 }, authorization: Bearer test-key } }
  - ignores a payment that no hook has published:
      input: *order
      events: [{ at: 1h, type: com.example.payment, data: { charge: ch-1, status: succeeded } }]
      expect: { error: { type: timeout } }
  - waits as long as a busy provider asks:
      input: *order
      stubs:
        charge:
          - error: { status: 429, retryAfter: 1m }
          - output: { id: ch-1 }
      events: [{ at: 1h, type: com.example.payment, source: /hooks/pay, data: { charge: ch-1, status: succeeded } }]
      expect:
        calls: [reserve, charge, reserve, charge: { at: 1m }]
  - releases the stock when the card is refused:
      input: *order
      stubs: { charge: { error: { status: 402 } } }
      expect:
        error: { type: communication, status: 402 }
        calls: [reserve, charge, release: { with: { method: delete } }]
  - releases the stock when the payment fails:
      input: *order
      events: [{ at: 1h, type: com.example.payment, source: /hooks/pay, data: { charge: ch-1, status: failed } }]
      expect:
        error: { type: 'https://example.com/errors/unpaid', status: 402 }
        calls: [reserve, charge, release: { at: 1h }]
  - refunds and releases the stock after three days of silence:
      input: *order
      expect:
        error: { type: timeout, instance: /do/1/awaitPayment }
        calls: [reserve, charge, refund: { at: 3d, with: { body: { charge: ch-1 } } }, release]
  - releases the stock on a cancel, even if that takes a retry:
      input: *order
      cancelAt: 1d
      stubs:
        release: [error: { status: 503 }, {}]
      expect:
        status: cancelled
        calls: [reserve, charge, refund: { at: 1d }, release: { at: 1d }, release: { at: 1d 1s }]
  - refunds a charge that was in flight at a cancel:
      input: *order
      cancelAt: 1s
      stubs:
        charge: { output: { id: ch-1 }, takes: 5s }
      expect:
        status: cancelled
        calls: [reserve, charge, refund: { at: 5s }, release]
