// The errors that the client and the runner throw.

import type { Fault, Instance, Problem } from './records.js';

export class PenstockError extends Error {
  override name = 'PenstockError';
}

/** The API refused a request. */
export class ApiError extends PenstockError {
  override name = 'ApiError';
  readonly status: number;

  constructor(readonly problem: Problem) {
    super(problem.detail);
    this.status = problem.status;
  }
}

/** The request is malformed or too large, or its flow does not load. */
export class InvalidError extends ApiError {
  override name = 'InvalidError';
}

/** The token is missing or unknown, or does not allow the request. */
export class UnauthorizedError extends ApiError {
  override name = 'UnauthorizedError';
}

export class NotFoundError extends ApiError {
  override name = 'NotFoundError';
}

/** The request does not fit what is stored, as when a key has another input or an instance another status. */
export class ConflictError extends ApiError {
  override name = 'ConflictError';
}

/** No host could be reached, or none could serve the request now. */
export class UnavailableError extends PenstockError {
  override name = 'UnavailableError';

  constructor(
    message: string,
    /** Whether a host may have carried out the request all the same. */
    readonly mayHaveApplied: boolean,
  ) {
    super(message);
  }
}

/** The instance whose result was awaited has faulted. */
export class FaultedError extends PenstockError {
  override name = 'FaultedError';

  constructor(
    readonly instance: Instance,
    readonly fault: Fault,
  ) {
    const reason = [fault.title, fault.detail].filter(Boolean).join(': ') || fault.type;
    super(`the instance ${instance.id} of ${instance.flow} faulted: ${reason}`);
  }
}

/** The instance whose result was awaited was cancelled. */
export class CancelledError extends PenstockError {
  override name = 'CancelledError';

  constructor(readonly instance: Instance) {
    super(`the instance ${instance.id} of ${instance.flow} was cancelled`);
  }
}

const BY_STATUS: Record<number, typeof ApiError> = {
  400: InvalidError,
  401: UnauthorizedError,
  403: UnauthorizedError,
  404: NotFoundError,
  409: ConflictError,
  413: InvalidError,
  415: InvalidError,
  422: InvalidError,
  423: ConflictError,
};

export function apiError(problem: Problem): ApiError {
  return new (BY_STATUS[problem.status] ?? ApiError)(problem);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
