vars: { pagerUrl: 'https://pager.example' }
stubs:
  page: {}
tests:
  - reminds every five minutes, and then turns to the manager:
      input: &incident { id: INC-4, summary: Checkout is down }
      events:
        - { at: 1m, type: com.example.incident.acknowledged, subject: INC-3, data: { by: billing } }
        - { at: 17m, type: com.example.incident.acknowledged, subject: INC-4, data: { by: ops } }
      expect:
        output: { incident: INC-4, acknowledgedBy: ops, pages: 4 }
        elapsed: 17m
        calls:
          - page: { at: 0s, with: { body: { incident: INC-4, to: on-call } } }
          - page: { at: 5m }
          - page: { at: 10m, with: { body: { to: on-call } } }
          - page: { at: 15m, with: { body: { to: manager } } }
  - never gives up:
      input: *incident
      vars: { remindEvery: PT12H }
      stopAt: 25h
      expect:
        status: waiting
        calls: [page, page: { at: 12h }, page: { at: 24h }]
  - can be acknowledged while the pager is down:
      input: *incident
      stubs: { page: { error: { status: 503 } } }
      events: [{ at: 5s, type: com.example.incident.acknowledged, subject: INC-4, data: { by: ops } }]
      expect:
        output: { incident: INC-4, acknowledgedBy: ops, pages: 0 }
        calls: [page, page: { at: 1s }, page: { at: 3s }]
