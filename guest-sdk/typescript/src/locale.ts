// The engine has no `Intl`, and its locale-sensitive methods ignore their arguments. Here they reject them instead.

type Method = (this: unknown, ...parameters: unknown[]) => unknown;

/** Only these languages have their own case mappings. */
const SPECIAL_CASING_LOCALE = /(^|,)(az|lt|tr)\b/i;

function guardMethod(prototype: object, name: string, isSupported: (parameters: unknown[]) => boolean): void {
  const methods = prototype as Record<string, Method>;
  const original = methods[name] as Method;
  methods[name] = function (...parameters) {
    if (isSupported(parameters)) return original.apply(this, parameters);
    throw new RangeError(
      `${name} does not support this locale or options such as timeZone: Eddy's JavaScript runtime has no Intl`,
    );
  };
}

const isAbsent = (parameter: unknown): boolean => parameter === undefined;
const typedArrayPrototype: object = Object.getPrototypeOf(Uint8Array.prototype);

for (const prototype of [Number.prototype, BigInt.prototype, Array.prototype, typedArrayPrototype]) {
  guardMethod(prototype, "toLocaleString", (parameters) => parameters.every(isAbsent));
}
for (const name of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) {
  guardMethod(Date.prototype, name, (parameters) => parameters.every(isAbsent));
}
for (const name of ["toLocaleLowerCase", "toLocaleUpperCase"]) {
  guardMethod(String.prototype, name, ([locales]) => !SPECIAL_CASING_LOCALE.test(String(locales)));
}
guardMethod(String.prototype, "localeCompare", (parameters) => parameters.slice(1).every(isAbsent));
