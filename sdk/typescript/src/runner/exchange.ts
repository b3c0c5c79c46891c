// The runner's side of the protocol in docs/runner-protocol.md, whose rules the comments cite by number.
//
// The exchange knows attempts only by their tokens and outcomes. Running them is the job of the application's thread.

import { messageOf } from '../errors.js';
import { type Host, Hosts, MAX_DELAY, type Reply, backoff, problemOf } from '../hosts.js';
import { decode } from '../json.js';
import { HeldAttempts, type Report } from './held.js';
import type { Attempt, ExchangeSettings, FromWorker, JournalPage, News, ToWorker } from './messages.js';

interface SyncReply {
  attempts?: Attempt[];
  cancels?: string[];
  refused?: { token: string; reason: string }[];
  flows?: JournalPage[];
  lease: number;
  max_request: number;
}

/** A request whose reply has yet to be taken in. */
interface OpenRequest {
  host: Host;
  report: Report;
  isLeaving: boolean;
}

/** The milliseconds between two requests with progress, each of which costs the engine a commit. */
const PROGRESS_INTERVAL = 200;
/**
 * After attempts or entries have come, a request with nothing to say waits this many milliseconds. A short function or
 * step has ended by then, and its result goes out at once, in place of that request and not beside it.
 */
const POLL_DELAY = 2;
/**
 * After attempts or entries have come, the next request waits at most this many milliseconds for the application's
 * thread to act on them. Short steps would otherwise split into groups that take turns, each with a commit of its own.
 */
const TURN_WAIT = 10;
const FATAL = new Set([400, 401, 403, 409, 413, 422]);

export class Exchange {
  readonly #settings: ExchangeSettings;
  readonly #tell: (message: FromWorker) => void;
  readonly #hosts: Hosts;
  readonly #head: string;
  readonly #held = new HeldAttempts();
  /** By sequence, the lowest first. */
  readonly #open = new Map<number, OpenRequest>();

  /** `overdue` follows `draining` once the drain's time is up. */
  #phase: 'serving' | 'draining' | 'overdue' | 'ended' = 'serving';
  /** The body that registers the runner's flows, until a host has taken it. */
  #registration: string | undefined;
  #isRegistering = false;
  #sequence = 0;
  /** Whether `free` or `held` has changed in a way that the engine cannot know of. */
  #hasNews = false;
  /** How many messages with attempts or pages have gone to the application's thread. */
  #deliveries = 0;
  #hasConnected = false;
  #failures = 0;
  #failuresToLeave = 0;
  #leaseMs = 10_000;
  #maxRequest = Infinity;
  #retryTimer: NodeJS.Timeout | undefined;
  #pollTimer: NodeJS.Timeout | undefined;
  #turnTimer: NodeJS.Timeout | undefined;
  #progressTimer: NodeJS.Timeout | undefined;

  constructor(settings: ExchangeSettings, tell: (message: FromWorker) => void) {
    const { pool, functions, slots } = settings;
    this.#settings = settings;
    this.#tell = tell;
    this.#hosts = new Hosts(settings);
    this.#registration = settings.registration;
    this.#head = JSON.stringify({ pool, functions, slots }).slice(0, -1);
  }

  start(): void {
    this.#advance();
  }

  handle(message: ToWorker): void {
    switch (message.kind) {
      case 'news':
        // A function that the drain interrupted may return half its work, so its outcome is dropped.
        if (this.#phase !== 'overdue') this.#takeNews(message);
        if (message.deliveries === this.#deliveries) this.#endTurnWait();
        break;
      case 'progress':
        this.#held.setProgress(message.token, message.json);
        break;
      case 'drain':
        if (this.#phase === 'serving') this.#phase = 'draining';
        this.#hasNews = true;
        setTimeout(() => this.#endDrain(), Math.min(message.timeout, MAX_DELAY));
    }
    this.#advance();
  }

  #takeNews({ follows, entries, outcomes, pauses }: News): void {
    for (const [token, seen] of follows) this.#held.follow(token, seen);
    for (const [token, json] of entries) this.#held.append(token, json);
    for (const [token, outcome] of outcomes) this.#held.end(token, outcome);
    for (const [token, seen] of pauses) this.#held.pause(token, seen);
    if (follows.length + entries.length + outcomes.length + pauses.length > 0) this.#hasNews = true;
  }

  #endDrain(): void {
    if (this.#phase !== 'draining') return;
    this.#phase = 'overdue';
    const tokens = this.#held.runningTokens();
    for (const token of tokens) this.#log(`the drain's time is up, so ${this.#held.label(token)} is given back`);
    this.#tell({ kind: 'cancels', tokens, reason: 'the runner is stopping' });
    this.#hasNews = true;
    this.#advance();
  }

  get #isDone(): boolean {
    return this.#phase === 'overdue' || (this.#phase === 'draining' && this.#held.running === 0);
  }

  /** Sends a request if one is due. */
  #advance(): void {
    if (this.#phase === 'ended' || this.#retryTimer !== undefined || this.#turnTimer !== undefined) return;
    if (this.#registration !== undefined) return this.#register(this.#registration);
    // Rule 3. Nothing follows the last request either.
    const latest = this.#open.get(this.#sequence);
    if (latest && (latest.isLeaving || needsCommit(latest.report))) return;
    const withProgress = this.#held.hasProgress && (this.#progressTimer === undefined || this.#isDone);
    // Rules 2 and 1.
    const hasNews = this.#hasNews || this.#held.unsent > 0 || withProgress || this.#isDone;
    const isPollDue = latest === undefined && this.#pollTimer === undefined;
    if (hasNews || isPollDue || this.#held.hasJournalEntries) this.#send(withProgress);
  }

  #register(body: string): void {
    if (this.#isRegistering) return;
    this.#isRegistering = true;
    const host = this.#hosts.current;
    const path = `/v1/runners/${this.#settings.id}/flows`;
    host.send({ method: 'POST', path, body, timeout: this.#leaseMs }).then(
      (reply) => {
        this.#isRegistering = false;
        if (reply.status !== 204) return this.#onProblem(host, reply);
        this.#registration = undefined;
        this.#advance();
      },
      (error: unknown) => {
        this.#isRegistering = false;
        this.#onFailure(host, messageOf(error));
      },
    );
  }

  #send(withProgress: boolean): void {
    const sequence = ++this.#sequence;
    const [awaiting = sequence] = this.#open.keys();
    const free = this.#phase === 'serving' ? this.#settings.slots - this.#held.running : 0;
    const head = `${this.#head},"free":${free},"sequence":${sequence},"awaiting":${awaiting}`;
    const reserved = Buffer.byteLength(head) + ',"wait":false,"leaving":true,}'.length;
    const report = this.#held.report(this.#maxRequest - reserved, withProgress);
    const isLeaving = this.#isDone && report.isWhole;
    // A host may hold a request for longer than this runner would wait, until a reply has told the host's lease.
    const wait = this.#hasConnected && this.#failures === 0 && !isLeaving ? '' : ',"wait":false';
    const body = `${head}${wait}${isLeaving ? ',"leaving":true' : ''},${report.json}}`;

    this.#hasNews = false;
    clearTimeout(this.#pollTimer);
    this.#pollTimer = undefined;
    if (withProgress) {
      this.#progressTimer ??= setTimeout(() => {
        this.#progressTimer = undefined;
        this.#advance();
      }, PROGRESS_INTERVAL);
    }
    const host = this.#hosts.current;
    this.#open.set(sequence, { host, report, isLeaving });
    host.send({ method: 'POST', path: `/v1/runners/${this.#settings.id}/sync`, body, timeout: this.#leaseMs / 2 }).then(
      (reply) => this.#onReply(sequence, reply),
      (error: unknown) => {
        if (this.#open.has(sequence)) this.#onFailure(host, messageOf(error));
      },
    );
  }

  #onReply(sequence: number, reply: Reply): void {
    const request = this.#open.get(sequence);
    if (request === undefined) return;
    this.#open.delete(sequence);
    const { status } = reply;
    if (status === 409 && sequence < this.#sequence) return;

    const body = status === 200 ? parse(reply.text) : undefined;
    if (body === undefined) this.#onProblem(request.host, reply);
    else this.#takeIn(request, body);
  }

  #onProblem(host: Host, reply: Reply): void {
    const { status } = reply;
    const problem = problemOf(reply);
    if (status === 200) problem.detail = 'the reply is not that of a Penstock host';
    // A 404 or a redirect means a wrong address at first, and later a proxy whose hosts are restarting.
    const isWrongAddress = !this.#hasConnected && status < 500 && status !== 408 && status !== 429;
    if (FATAL.has(status) || isWrongAddress) this.#end({ kind: 'refused', problem });
    else this.#onFailure(host, `${host.origin}: ${problem.detail}`);
  }

  #takeIn({ host, report, isLeaving }: OpenRequest, reply: SyncReply): void {
    if (this.#failures > 0) this.#log(`connected to ${host.origin}`);
    if (!this.#hasConnected) this.#tell({ kind: 'connected' });
    this.#hasConnected = true;
    this.#failures = this.#failuresToLeave = 0;
    this.#leaseMs = reply.lease * 1000;
    this.#maxRequest = reply.max_request;
    for (const { token, reason } of reply.refused ?? []) {
      this.#log(`the result of ${this.#held.label(token)} was refused: ${reason}`);
    }
    // Rule 4.
    this.#held.acknowledge(report);
    if (isLeaving) return this.#end({ kind: 'left', unsent: 0 });

    this.#accept(reply.attempts ?? []);
    // A refused token that is still held is that of a flow whose entries were not taken.
    const lost = [...(reply.cancels ?? []), ...(reply.refused ?? []).map(({ token }) => token)];
    const tokens = lost.filter((token) => this.#held.cancel(token));
    if (tokens.length > 0) this.#tell({ kind: 'cancels', tokens, reason: 'the attempt was cancelled' });
    this.#takePages(reply.flows ?? []);
    this.#advance();
  }

  #takePages(pages: JournalPage[]): void {
    if (pages.length === 0) return;
    for (const page of pages) if (this.#held.takePage(page)) this.#hasNews = true;
    this.#deliver({ kind: 'pages', pages });
  }

  #accept(offered: Attempt[]): void {
    const attempts = [];
    for (const attempt of offered) {
      if (this.#held.has(attempt.token)) continue;
      if (this.#phase === 'serving' && this.#held.running < this.#settings.slots) {
        this.#held.add(attempt);
        attempts.push(attempt);
      } else {
        // Rule 5: the next request gives the attempt back by not listing it.
        this.#hasNews = true;
      }
    }
    if (attempts.length > 0) this.#deliver({ kind: 'attempts', attempts });
  }

  #deliver(message: FromWorker & { kind: 'attempts' | 'pages' }): void {
    this.#tell(message);
    this.#deliveries++;
    this.#turnTimer ??= setTimeout(() => {
      this.#endTurnWait();
      this.#advance();
    }, TURN_WAIT);
    this.#pollTimer ??= setTimeout(() => {
      this.#pollTimer = undefined;
      // A request that is under way was sent before this reply came, so it lacks the new tokens and counts of entries.
      this.#hasNews = true;
      this.#advance();
    }, POLL_DELAY);
  }

  #endTurnWait(): void {
    clearTimeout(this.#turnTimer);
    this.#turnTimer = undefined;
  }

  /** Rule 6. The host's other requests are given up too, since waiting for each in turn could outlast the lease. */
  #onFailure(host: Host, reason: string): void {
    this.#open.clear();
    host.disconnect();
    this.#hosts.leave(host);
    // Only results are worth waiting for a host to come back. Without a goodbye, the lease simply runs out.
    const mayGiveUp = this.#phase === 'overdue' || (this.#isDone && this.#held.unsent === 0);
    if (mayGiveUp && ++this.#failuresToLeave >= this.#hosts.count) {
      return this.#end({ kind: 'left', unsent: this.#held.unsent });
    }
    if (++this.#failures <= this.#hosts.count) this.#log(`${reason}; trying again`);
    this.#hasNews = true;
    this.#retryTimer = setTimeout(() => {
      this.#retryTimer = undefined;
      this.#advance();
    }, backoff(this.#failures));
  }

  #end(message: FromWorker): void {
    this.#phase = 'ended';
    this.#open.clear();
    this.#tell(message);
  }

  #log(message: string): void {
    this.#tell({ kind: 'log', message });
  }
}

function needsCommit({ results, progress, appended }: Report): boolean {
  return results.length > 0 || progress.size > 0 || appended.length > 0;
}

function parse(text: string): SyncReply | undefined {
  try {
    const reply = decode(text) as SyncReply;
    return reply.lease > 0 && reply.max_request > 0 ? reply : undefined;
  } catch {
    return undefined;
  }
}
