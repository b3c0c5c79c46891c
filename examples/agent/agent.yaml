# An agent loop: the model chooses a tool, a person approves the risky ones, and the tool's result goes back to the model.
# README.md says how to run it.
document:
  dsl: '1.0.3'
  namespace: examples
  name: agent
  version: '1.0.0'
  metadata: { penstock: { pool: agent } }
input:
  schema:
    document: { type: object, required: [goal] }
do:
  - begin:
      set: { goal: '${ .goal }', seconds: '${ .seconds // 5 }', transcript: [] }
  - turns:
      for: { in: '[range(10)]' }
      while: .next.answer == null
      do:
        - think:
            try:
              - askModel:
                  call: think
                  with: { goal: '${ .goal }', transcript: '${ .transcript }', seconds: '${ .seconds }' }
                  timeout: { after: { minutes: 15 } }
            catch:
              retry: { limit: { attempt: { count: 3 } } }
            output: { as: '$input + { next: . }' }
        - approve:
            if: .next.tool == "send"
            listen: { to: { one: { with: { type: com.example.agent.decided } } } }
            timeout: { after: { days: 7 } }
            output: { as: '$input | .next.refused = ($output[0].approved != true)' }
        - refuse:
            if: .next.refused
            set: '${ .transcript += [{ tool: .next.tool, result: "refused" }] }'
            then: exit
        - act:
            if: .next.tool != null
            call: useTool
            with: { tool: '${ .next.tool }', text: '${ .next.text }' }
            output: { as: '$input | .transcript += [{ tool: .next.tool, result: $output }]' }
  - giveUp:
      if: .next.answer == null
      raise:
        error: { type: 'https://example.com/errors/no-answer', status: 500, title: The agent had no answer after ten turns }
output:
  as: '{ answer: .next.answer, transcript }'
