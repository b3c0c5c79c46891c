/** Describes a property that is worked out on use, and that a spread copies, unlike a getter of a class. */
export function ownGetter(read: (holder: never) => unknown): PropertyDescriptor {
  return {
    enumerable: true,
    get(this: never) {
      return read(this);
    },
  };
}
