/** Describes a property that is worked out on use, and that a spread copies, unlike a getter of a class. */
export function ownGetter<Holder>(read: (holder: Holder) => unknown): PropertyDescriptor {
  return {
    enumerable: true,
    get(this: Holder) {
      return read(this);
    },
  };
}
