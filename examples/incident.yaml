# An incident pages whoever is on call, ahead of all other work, and reminds them until someone acknowledges it.
# From the fourth page on, it pages their manager.
#
#   penstock test examples/incident.test.yaml
#
# A host needs the variable `pagerUrl`, and may set `remindEvery`. To raise one, and to acknowledge it:
#
#   penstock start examples/incident --input '{"id": "INC-4", "summary": "Checkout is down"}' --key INC-4
#   penstock send com.example.incident.acknowledged --subject INC-4 --data '{"by": "ops"}'
document:
  dsl: '1.0.3'
  namespace: examples
  name: incident
  version: '1.0.0'
  metadata:
    penstock:
      priority: high
input:
  schema:
    document: { type: object, required: [id, summary] }
do:
  - race:
      fork:
        compete: true
        branches:
          - awaitAcknowledgement:
              listen:
                to:
                  one:
                    with: { type: com.example.incident.acknowledged }
                    correlate:
                      incident: { from: .subject, expect: '${ .id }' }
          - remind:
              do:
                # The pager being down must not end the incident.
                - alert:
                    metadata: { penstock: { maxDelay: 30s } }
                    try:
                      - page:
                          call: http
                          with:
                            method: post
                            endpoint: ${ $vars.pagerUrl + "/pages" }
                            body:
                              incident: ${ .id }
                              summary: ${ .summary }
                              to: ${ if $context.pages >= 3 then "manager" else "on-call" end }
                    catch:
                      retry: { delay: { seconds: 1 }, backoff: { exponential: {} } }
                    output: { as: $input }
                    export: { as: '{ pages: ($context.pages + 1) }' }
                - pause:
                    wait: ${ $vars.remindEvery // "PT5M" }
                    then: alert
      output:
        as: '{ incident: $input.id, acknowledgedBy: .[0].by, pages: ($context.pages // 0) }'
