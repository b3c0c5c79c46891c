# Has most kinds of frame, and values large enough to be stored as parts.
document:
  dsl: '1.0.3'
  namespace: test
  name: sample
  version: '1.0.0'
  metadata: { penstock: { labels: { n: '${ .n }' }, schedule: { timezone: Europe/Lisbon } } }
schedule: { cron: '*/5 9-17 * * MON-FRI' }
timeout: { after: P1D }
use:
  functions:
    double: { do: [ nap: { wait: PT0.5S }, twice: { set: { n: '${ .n * 2 }' } } ] }
do:
  - hear:
      fork:
        compete: true
        branches:
          - paid:
              listen:
                to: { one: { with: { type: paid }, correlate: { n: { from: '${ .data.n }', expect: '${ .n }' } } } }
          - noted:
              listen:
                to: { any: [ with: { type: 'note\..', data: '${ length > 0 }' } ], until: '${ length > 1 }' }
                read: raw
      output: { as: '${ $input }' }
  - fill:
      set: { n: '${ .n }', list: '${ [range(200)] }' }
      export: { as: '${ { list: (.list + [1]) } }' }
  - each:
      for: { in: '[1, 2]' }
      metadata: { penstock: { concurrency: 2 } }
      do:
        - guard:
            metadata: { penstock: { catchCancel: true } }
            try:
              - get: { call: http, with: { method: get, endpoint: 'https://shop.test/{n}' }, timeout: { after: PT1H } }
            catch:
              retry: { delay: PT1S, backoff: { exponential: {} }, limit: { attempt: { count: 2 } } }
              do: [ sorry: { emit: { event: { with: { type: sorry } } } } ]
      output: { as: '${ { n: length } }' }
  - steps:
      for: { in: '[1, 2]' }
      do: [ double: { call: double, with: { n: '${ .n }' } } ]
  - again: { switch: [ small: { when: '.n < 20', then: steps } ] }
  - last:
      fork:
        branches:
          - child: { run: { workflow: { namespace: test, name: other, version: '1.0.0' } } }
          - limited: { metadata: { penstock: { limit: api } }, call: act }
