# Asks an approver for a decision, and reminds them at 09:00 their time on each of the next five days.
# A request that has no decision by 09:00 on the sixth day expires.
#
#   penstock test examples/reminders.test.yaml
#
# A host needs the variable `mailUrl`.
document:
  dsl: '1.0.3'
  namespace: examples
  name: reminders
  version: '1.0.0'
input:
  schema:
    document: { type: object, required: [id, approver, zone] }
do:
  - decide:
      fork:
        compete: true
        branches:
          - answer:
              listen:
                to:
                  one:
                    with: { type: com.example.request.decided }
                    correlate:
                      request: { from: .subject, expect: '${ .id }' }
              output: { as: '{ decision: .[0].decision }' }
          - chase:
              for: { each: reminder, in: '[range(6)]' }
              do:
                - send:
                    try:
                      - mail:
                          call: http
                          with:
                            method: post
                            endpoint: ${ $vars.mailUrl + "/messages" }
                            body: { to: '${ .approver }', request: '${ .id }', reminder: '${ $reminder }' }
                    catch:
                      retry: { limit: { duration: { hours: 1 } } }
                    output: { as: $input }
                - untilMorning:
                    wait: '${ now | in_zone($input.zone) | add_days(1; "09:00") | duration_until }'
              output: { as: '{ decision: "expired" }' }
