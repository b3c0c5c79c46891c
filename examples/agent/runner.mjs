// The functions that agent.yaml calls. It reads PENSTOCK_SERVER and PENSTOCK_TOKEN.
//
// The model is a stand-in that follows a script, and the tools only pretend. Nothing here reaches an outside service.

import { setTimeout as sleep } from 'node:timers/promises';

import { Failure, Runner } from 'penstock';

/** @typedef {{ goal: string, transcript: { tool: string, result: string }[], seconds: number }} Prompt */

const CHUNKS_PER_SECOND = 10;

/** @param {Prompt} prompt */
function scriptedReply({ goal, transcript }) {
  const last = transcript.at(-1);
  if (last === undefined) return { tool: 'search', text: goal };
  if (last.tool === 'search') return { tool: 'send', text: `Report: ${last.result}` };
  return { answer: last.result === 'refused' ? 'The report was not approved.' : 'The report was sent.' };
}

const runner = new Runner({ pool: 'agent' });

runner.function('think', async (/** @type {Prompt} */ prompt, task) => {
  const chunks = Math.ceil(prompt.seconds * CHUNKS_PER_SECOND);
  // If a runner died during this call, the call goes on from the last progress that was stored.
  const resumed = /** @type {{ chunk: number } | null} */ (task.lastProgress)?.chunk ?? 0;
  console.log(`thinking, from chunk ${resumed} of ${chunks}`);
  task.signal.addEventListener('abort', () => console.log('stopped thinking'));
  for (let chunk = resumed + 1; chunk <= chunks; chunk++) {
    // A real model's client takes the same signal, and closes its connection when the instance is cancelled.
    await sleep(1000 / CHUNKS_PER_SECOND, undefined, { signal: task.signal });
    task.progress({ chunk, chunks });
  }
  return scriptedReply(prompt);
});

runner.function('useTool', (/** @type {{ tool: string, text: string }} */ { tool, text }, task) => {
  if (tool === 'search') return `three notes on ${text}`;
  if (tool !== 'send') throw new Failure(`there is no tool named ${tool}`, { status: 404 });
  // A real mail service would get this key, by which it tells a repeated attempt from a new message.
  console.log(`sending "${text}" with the key ${task.idempotencyKey}`);
  return 'sent';
});

await runner.run();
