vars: { jobsUrl: 'https://jobs.example', penstockUrl: 'https://flows.example' }
stubs:
  submit: { output: { id: job-1 } }
tests:
  - ends with the result two hours later:
      input: { month: 2030-01 }
      events: [{ at: 2h, type: com.example.job.ended, subject: job-1, data: { status: done, result: { rows: 12 } } }]
      expect:
        output: { rows: 12 }
        elapsed: 2h
        calls:
          - submit: { with: { body: { parameters: { month: 2030-01 }, callback: 'https://flows.example/v1/events' } } }
  - takes a callback that overtakes the reply:
      stubs: { submit: { output: { id: job-1 }, takes: 5s } }
      events: [{ at: 1s, type: com.example.job.ended, subject: job-1, data: { status: done, result: 7 } }]
      expect: { output: 7, elapsed: 5s }
  - fails with the reason that the service gives:
      events: [{ at: 1h, type: com.example.job.ended, subject: job-1, data: { status: failed, reason: Disk full } }]
      expect:
        error: { title: The job failed, detail: Disk full }
  - times out if the service never calls back:
      expect:
        error: { type: timeout }
        elapsed: 3h
