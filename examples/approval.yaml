# An expense waits up to 30 days for a decision, at the cost of a row. An approved one is booked exactly once.
#
#   penstock run examples/approval.yaml --input '{"id": "E-7", "cents": 4200}'
#
# Then, in another terminal:
#
#   penstock send com.example.expense.decided --subject E-7 --data '{"approved": true}'
document:
  dsl: '1.0.3'
  namespace: examples
  name: approval
  version: '1.0.0'
  metadata:
    penstock:
      timeToUnload: 0s
input:
  schema:
    document: { type: object, required: [id, cents] }
do:
  - awaitDecision:
      listen:
        to:
          one:
            with: { type: com.example.expense.decided }
            correlate:
              expense: { from: .subject, expect: '${ .id }' }
      timeout:
        after: { days: 30 }
      output:
        as: '$input + { approved: (.[0].approved == true) }'
  - book:
      if: .approved
      metadata: { penstock: { transaction: true } }
      do:
        - prepare:
            call: sql
            with: { query: 'create table if not exists expenses (id text, cents integer)' }
        - insert:
            call: sql
            with:
              query: insert into expenses values ($1, $2)
              params: ['${ $workflow.input.id }', '${ $workflow.input.cents }']
      output:
        as: $input
