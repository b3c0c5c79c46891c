# The flow of the peer benchmarks. It is that of crates/penstock/examples/peer_adapter.rs, with its steps on a runner.
document:
  dsl: '1.0.3'
  namespace: bench
  name: flow
  version: '1.0.0'
  metadata: { penstock: { pool: bench } }
do:
  - park:
      if: .wait
      listen: { to: { one: { with: { type: bench.wake } } } }
      output: { as: '.[0] as $value | $input | .state.count += $value' }
  - nap:
      if: .sleep_ms > 0
      do:
        - before: { set: '${ .began = now }' }
        - sleep: { wait: '${ { milliseconds: .sleep_ms } }' }
        - after: { set: '${ .state.slept_ms = (now - .began) * 1000 }' }
  - steps:
      for: { in: '[range(.steps) as $_ | .step_ms]', each: ms }
      do:
        - step:
            call: step
            with: { state: '${ .state }', ms: '${ $ms }' }
output: { as: .state }
