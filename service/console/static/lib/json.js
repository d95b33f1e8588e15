// JSON that keeps every digit. JavaScript's numbers round integers above 2^53, such as ids from a database.

/** A long integer becomes a raw value, which `JSON.stringify` writes back as it came. */
export const parseJson = (text) =>
  JSON.parse(text, (_name, value, { source } = {}) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );

export const isNumber = (value) => typeof value === "number" || JSON.isRawJSON?.(value);

/** The number that a person typed, or undefined if the text is anything else. */
export const typedNumber = (text) => (/^-?(0|[1-9]\d*)(\.\d+)?$/.test(text) ? parseJson(text) : undefined);
