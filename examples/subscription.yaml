# Bills a customer every month, on the day of the month that they joined, until they leave.
# Between two bills it costs a row. Its state is the count of bills, so it does not grow over the years.
#
#   penstock test examples/subscription.test.yaml
#
# A host needs the variable `payUrl`.
document:
  dsl: '1.0.3'
  namespace: examples
  name: subscription
  version: '1.0.0'
  metadata:
    penstock: { follow: minor }
input:
  schema:
    document: { type: object, required: [customer, cents, zone] }
  from: '. + { bills: 0 }'
do:
  - bill:
      try:
        - charge:
            call: http
            with:
              method: post
              endpoint: ${ $vars.payUrl + "/charges" }
              body:
                customer: ${ .customer }
                cents: ${ .cents }
                # The day on which the bill is due, and not today: a retry must send the same body under its key.
                day: '${ $workflow.startedAt | in_zone($input.zone) | add_months($input.bills) | .[:10] }'
      catch:
        retry: { delay: { hours: 1 }, limit: { duration: { days: 3 } } }
      output: { as: '$input | .bills += 1' }
  - nextMonth:
      fork:
        compete: true
        branches:
          # Counting from the start, and not from the last bill, brings the 31st back after a shorter month.
          - due:
              wait: '${ $workflow.startedAt | in_zone($input.zone) | add_months($input.bills) | duration_until }'
          - leave:
              listen:
                to:
                  one:
                    with: { type: com.example.subscription.ended }
                    correlate:
                      customer: { from: .subject, expect: '${ .customer }' }
              output: { as: $input }
              then: end
      then: bill
output:
  as: '{ bills }'
