// Validates inputs with any library that implements Standard Schema, version 1.

import { Failure } from '../failure.js';

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Validation<Value> = { readonly value: Value; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

/** A schema of Zod, Valibot, ArkType or the like, which gives a `Value`. */
export interface StandardSchema<Value = unknown> {
  readonly '~standard': {
    readonly version: 1;
    readonly validate: (value: unknown) => Validation<Value> | Promise<Validation<Value>>;
  };
}

/** Gives what the schema makes of the input, or throws a `validation` failure. */
export async function validate<Value>(schema: StandardSchema<Value>, input: unknown): Promise<Value> {
  const validation = await schema['~standard'].validate(input);
  if (validation.issues === undefined) return validation.value;
  throw new Failure(validation.issues.map(describe).join('; '), { type: 'validation', title: 'Invalid input' });
}

function describe({ message, path = [] }: Issue): string {
  const keys = path.map((part) => String(typeof part === 'object' ? part.key : part));
  return `${['input', ...keys].join('.')}: ${message}`;
}
