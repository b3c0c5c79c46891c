// Joins the engine's traces to those of OpenTelemetry's API, in a program that has registered an SDK for it.
//
// Every copy of `@opentelemetry/api` 1.x shares its state through the symbols below. Using them needs no import, so it
// also works in a bundle. The program's propagator is not used, since the engine speaks only W3C's format.

/** The W3C context of an attempt's span. Both are null if the instance is in no trace. */
export interface TraceContext {
  /** Send it with the requests that you make, so that their spans are under the attempt's. */
  readonly traceparent: string | null;
  readonly tracestate: string | null;
}

interface SpanContext {
  traceId: string;
  spanId: string;
  traceFlags: number;
  isRemote?: boolean;
  traceState?: { serialize(): string } | undefined;
}

interface Context {
  getValue(key: symbol): { spanContext(): SpanContext } | undefined;
  setValue(key: symbol, value: unknown): Context;
}

interface ContextManager {
  active(): Context;
  with<Result>(context: Context, run: () => Result): Result;
}

const API = Symbol.for('opentelemetry.js.api.1');
const SPAN = Symbol.for('OpenTelemetry Context Key SPAN');
const VALID = /^00-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})$/i;

function contextManager(): ContextManager | undefined {
  return (globalThis as { [API]?: { context?: ContextManager } })[API]?.context;
}

/** The `traceparent` and `tracestate` of the active span, if there is one. */
export function currentHeaders(): Record<string, string> {
  const span = contextManager()?.active().getValue(SPAN)?.spanContext();
  if (span === undefined) return {};
  const traceparent = `00-${span.traceId}-${span.spanId}-0${span.traceFlags & 1}`;
  const tracestate = span.traceState?.serialize();
  return VALID.test(traceparent) ? { traceparent, ...(tracestate && { tracestate }) } : {};
}

/** Calls `run` with this span as the active one. */
export function inSpan<Result>({ traceparent, tracestate }: TraceContext, run: () => Result): Result {
  const manager = contextManager();
  const fields = manager && VALID.exec(traceparent ?? '');
  if (!fields) return run();
  const [, traceId = '', spanId = '', flags = ''] = fields;
  const traceState = tracestate ? new TraceState(tracestate.split(',').map((member) => member.trim())) : undefined;
  const span = remoteSpan({ traceId, spanId, traceFlags: parseInt(flags, 16), isRemote: true, traceState });
  return manager.with(manager.active().setValue(SPAN, span), run);
}

/** The engine records this span, so whatever the program does to it has no effect. */
function remoteSpan(context: SpanContext): object {
  const span = { spanContext: () => context, isRecording: () => false };
  const setters = ['setAttribute', 'setAttributes', 'addEvent', 'addLink', 'addLinks', 'setStatus', 'updateName'];
  const ignored = [...setters, 'recordException', 'end'].map((name) => [name, () => span] as const);
  return Object.assign(span, Object.fromEntries(ignored));
}

class TraceState {
  /** Each is `key=value`, and the latest is first. */
  constructor(private readonly members: string[]) {}

  get(key: string): string | undefined {
    return this.members.find((member) => member.startsWith(`${key}=`))?.slice(key.length + 1);
  }

  set(key: string, value: string): TraceState {
    return new TraceState([`${key}=${value}`, ...this.unset(key).members]);
  }

  unset(key: string): TraceState {
    return new TraceState(this.members.filter((member) => !member.startsWith(`${key}=`)));
  }

  serialize(): string {
    return this.members.join();
  }
}
