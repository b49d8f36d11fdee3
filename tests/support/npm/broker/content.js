// Messages as bytes. The sender's sections are kept as they came, so that no AMQP type changes on the way.
'use strict';
const { types, message: codec } = require('rhea');

const HEADER = 0x70, ANNOTATIONS = 0x72, PROPERTIES = 0x73;
const SYSTEM = ['subject', 'correlation_id', 'content_type', 'reply_to', 'reply_to_group_id', 'to'];
const decode = codec.decode;
codec.decode = (bytes) => Object.assign(decode(bytes), { bytes });

function parse(bytes) {
  const reader = new types.Reader(bytes);
  let start = 0;
  while (reader.remaining() && reader.read().descriptor.value < PROPERTIES) start = reader.position;
  const { message_id: id, group_id: session } = decode(bytes);
  return { bare: Buffer.from(bytes.subarray(start)), size: bytes.length, id, session };
}

function encode(message, lockedUntil) {
  const annotations = {
    'x-opt-sequence-number': types.wrap_long(message.sequence),
    'x-opt-enqueued-time': types.wrap_timestamp(message.enqueued),
    ...(lockedUntil && { 'x-opt-locked-until': types.wrap_timestamp(lockedUntil) }),
  };
  const header = [true, null, null, null, types.wrap_uint(message.deliveries)];
  const writer = new types.Writer();
  writer.write(types.described(types.wrap_ulong(HEADER), types.wrap_list(header)));
  writer.write(types.described(types.wrap_ulong(ANNOTATIONS), types.wrap_symbolic_map(annotations)));
  return Buffer.concat([writer.toBuffer(), message.content.bare]);
}

// {"amqp": "long", "value": 5} picks a type by rhea's name for it. Binary values are in base64.
function typed(item) {
  if (!item?.amqp) return item;
  if (item.descriptor) return types.described(types.wrap_symbol(item.descriptor), typed({ ...item, descriptor: null }));
  const isBinary = /^(binary|uuid|Decimal)/.test(item.amqp);
  const value = isBinary ? Buffer.from(item.value, 'base64') : item.value;
  return (types[`wrap_${item.amqp}`] ?? types[item.amqp])(value);
}

function fromJson({ data, value, sequence, properties, id, session, ...system }) {
  const parts = data?.map((part) => Buffer.from(part, 'base64'));
  return parse(codec.encode({
    message_id: id ?? undefined,
    group_id: session ?? undefined,
    ...system,
    application_properties: Object.fromEntries(Object.entries(properties).map(([key, v]) => [key, typed(v)])),
    body: parts ? codec.data_sections(parts) : sequence ? codec.sequence_section(sequence) : typed(value),
  }));
}

function toJson(message) {
  const { body, application_properties: properties, ...rest } = decode(message.content.bare);
  return {
    body: Buffer.concat(body?.typecode === 0x75 ? [body.content].flat() : []).toString('base64'),
    properties: properties ?? {},
    id: message.content.id ?? null,
    session: message.content.session ?? null,
    system: Object.fromEntries(SYSTEM.filter((name) => rest[name]).map((name) => [name, rest[name]])),
    encoded: message.content.bare.toString('latin1'),
    deliveries: message.deliveries,
    locked: Boolean(message.token),
    reason: message.reason ?? null,
  };
}

module.exports = { parse, encode, fromJson, toJson };
