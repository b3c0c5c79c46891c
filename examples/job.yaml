# Hands a two-hour job to an existing service, and waits for its callback without holding a worker.
#
#   penstock test examples/job.test.yaml
#
# A host needs the variables `jobsUrl` and `penstockUrl`. The service needs no SDK, only a token from
# `penstock token create jobs --role run`. In Python, it ends a job with:
#
#   requests.post(job["callback"], headers={"Authorization": f"Bearer {token}"}, json={
#       "type": "com.example.job.ended", "source": "/jobs", "id": job["id"], "subject": job["id"],
#       "data": {"status": "done", "result": result},
#   })
document:
  dsl: '1.0.3'
  namespace: examples
  name: job
  version: '1.0.0'
do:
  - handOver:
      try:
        - submit:
            call: http
            with:
              method: post
              endpoint: ${ $vars.jobsUrl + "/jobs" }
              body:
                parameters: ${ . }
                callback: ${ $vars.penstockUrl + "/v1/events" }
      catch:
        when: .status == 408 or .status == 429 or .status >= 500
        retry:
          delay: { seconds: 1 }
          backoff: { exponential: {} }
          limit: { attempt: { count: 8 } }
  # With `correlate`, a callback that comes even before the reply to `submit` is not lost.
  - awaitCallback:
      listen:
        to:
          one:
            with: { type: com.example.job.ended }
            correlate:
              job: { from: .subject, expect: '${ .id }' }
      timeout: { after: { hours: 3 } }
      output: { as: '.[0]' }
  - refuseFailure:
      if: .status != "done"
      raise:
        error:
          type: https://example.com/errors/job-failed
          status: 500
          title: The job failed
          detail: ${ .reason }
output:
  as: .result
