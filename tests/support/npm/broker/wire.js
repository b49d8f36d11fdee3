// The part of Service Bus's AMQP 1.0 dialect that azure-servicebus speaks.
'use strict';
const { createHmac } = require('crypto');
const rhea = require('rhea');
const content = require('./content');
const { Refusal } = require('./entities');

const { types } = rhea;
const BATCH = 0x80013700;
const SESSION_FILTER = 'com.microsoft:session-filter';
const TICKS_AT_1970 = 621355968000000000n;
const OUTCOMES = { accepted: 'complete', modified: 'abandon', rejected: 'dead_letter', released: 'release' };
const DISPOSITIONS = { completed: 'complete', abandoned: 'abandon', suspended: 'dead_letter' };
const RIGHTS = { all: ['Send', 'Listen'], send: ['Send'], listen: ['Listen'] };

const pathOf = (address) => address.replace(/^\w+:\/\/[^/]+\//, '');
const errorOf = (refusal) => ({ condition: refusal.condition, description: refusal.message, info: {} });

// A delivery tag is the lock token as a little-endian UUID.
function tagOf(token) {
  const tag = Buffer.from(token, 'hex');
  [[0, 4], [4, 6], [6, 8]].forEach(([from, to]) => tag.subarray(from, to).reverse());
  return tag;
}

function unlessRefused(action, otherwise) {
  try {
    action();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    otherwise(error);
  }
}

class Wire {
  constructor(namespace, key) {
    Object.assign(this, { namespace, key, isDeaf: false, refusedLogins: 0, faults: [] });
    this.sockets = new Set();
    this.consumers = new Set();
    this.container = rhea.create_container({ autoaccept: false, autosettle: false, treat_modified_as_released: false });
    const mechanisms = this.container.sasl_server_mechanisms;
    mechanisms.enable_anonymous();
    mechanisms.MSSBCBS = mechanisms.ANONYMOUS;
    const on = (event, handler) => this.container.on(event, handler);
    on('receiver_open', ({ receiver }) => this.attach(receiver, () => this.openProducer(receiver)));
    on('sender_open', ({ sender }) => this.attach(sender, () => this.openConsumer(sender)));
    on('sender_close', ({ sender }) => this.dismiss(sender));
    on('sendable', () => this.pump());
    on('message', (context) => this.onMessage(context));
    for (const state in OUTCOMES) on(state, (context) => this.onDisposition(context, OUTCOMES[state]));
    for (const event of ['disconnected', 'error', 'protocol_error']) on(event, ({ message }) => message && console.error(message));
  }

  accept(socket) {
    socket.setNoDelay(true).on('error', () => {});
    this.sockets.add(socket);
    socket.on('close', () => {
      this.sockets.delete(socket);
      [...this.consumers].filter((link) => link.connection.socket === socket).forEach((link) => this.dismiss(link));
    });
    if (this.isDeaf) return socket.resume();
    const options = { max_frame_size: 65536, session_buffer_size: 65536, reconnect: false };
    this.container.create_connection(options).accept(socket).rights = [];
  }

  goDeaf() {
    this.isDeaf = true;
    this.sockets.forEach((socket) => socket.removeAllListeners('data').resume());
    this.stallConsumers();
  }

  stallConsumers() {
    this.consumers.forEach((link) => (link.isStalled = true));
  }

  dropConnections() {
    this.isDeaf = false;
    [...this.consumers].forEach((link) => this.dismiss(link));
    this.sockets.forEach((socket) => socket.destroy());
  }

  // A refused link gets an attach without source and target, and then a detach with the error.
  attach(link, open) {
    link.path = pathOf((link.is_sender() ? link.source : link.target).address);
    unlessRefused(
      () => (/\$(cbs|management)$/.test(link.path) ? this.confirm(link) : open()),
      (refusal) => link.close(errorOf(refusal)),
    );
  }

  confirm(link, filter) {
    link.set_source({ address: link.source.address, filter });
    link.set_target({ address: link.target.address });
    Object.assign(link.local.attach, { snd_settle_mode: link.snd_settle_mode, rcv_settle_mode: link.rcv_settle_mode });
  }

  require(link, right) {
    if (link.connection.rights.includes(right)) return;
    throw new Refusal('amqp:unauthorized-access', `The '${right}' claim is required.`);
  }

  openProducer(link) {
    this.require(link, 'Send');
    link.local.attach.max_message_size = this.namespace.inlet(link.path).options.max_size;
    this.confirm(link);
  }

  openConsumer(link) {
    this.require(link, 'Listen');
    link.queue = this.namespace.queue(link.path);
    const wantsSession = SESSION_FILTER in (link.source.filter ?? {});
    if (wantsSession !== link.queue.options.sessions) {
      throw new Refusal('amqp:not-allowed', `The entity ${wantsSession ? 'has no' : 'requires'} sessions.`);
    }
    link.given = 0;
    this.consumers.add(link);
    if (!wantsSession) return this.confirm(link);
    link.waitsUntil = Date.now() + (link.properties?.['com.microsoft:timeout'] ?? 60000);
    link._process = () => {}; // rhea would answer the attach at once
    this.offerSession(link);
  }

  offerSession(link) {
    link.lock = link.queue.lockSession(types.unwrap(link.source.filter[SESSION_FILTER]) ?? undefined);
    if (!link.lock && Date.now() < link.waitsUntil) return;
    link.waitsUntil = null;
    delete link._process;
    link.connection._register();
    if (!link.lock) return this.evict(link, new Refusal('com.microsoft:timeout', 'No session became free.'));
    const ticks = Buffer.alloc(8);
    ticks.writeBigInt64BE(TICKS_AT_1970 + BigInt(Math.floor(link.lock.until)) * 10000n);
    link.local.attach.properties = { 'com.microsoft:locked-until-utc': types.wrap_long(ticks) };
    this.confirm(link, { [SESSION_FILTER]: link.lock.id });
  }

  evict(link, refusal) {
    this.dismiss(link);
    link.close(errorOf(refusal));
  }

  // A session goes with its link. A plain message stays locked until its time is up.
  dismiss(link) {
    if (this.consumers.delete(link)) link.queue.unlockSession(link.lock, false);
  }

  pump() {
    for (const link of [...this.consumers].filter((each) => !each.isStalled)) {
      if (link.waitsUntil) this.offerSession(link);
      else if (link.lock && !link.queue.holds(link.lock)) {
        this.evict(link, new Refusal('com.microsoft:session-lock-lost', 'The session lock has expired.'));
      } else this.feed(link);
    }
  }

  feed(link) {
    let message;
    // rhea takes credit off only when it writes a transfer.
    while (link.given < link.delivery_count + link.credit && (message = link.queue.lockNext(link.lock))) {
      link.given++;
      link.send(content.encode(message, message.until), tagOf(message.token), 0).token = message.token;
    }
  }

  // Does the action, unless a test has asked for a fault. False if no answer is to go out.
  perform(operation, link, action) {
    const index = this.faults.findIndex((fault) => fault.operation === operation);
    const fault = index < 0 ? null : this.faults.splice(index, 1)[0].fault;
    if (fault?.includes(':')) throw new Refusal(fault, 'Refused on request.');
    if (fault !== 'lose_request') action();
    if (fault) link.connection.socket.destroy();
    return !fault;
  }

  onDisposition({ sender: link, delivery }, outcome) {
    if (!delivery.token) return delivery.update(true);
    const reason = delivery.remote_state.error?.info?.DeadLetterReason;
    const { remote_state: state } = delivery;
    // An error in the echo would tell the SDK that dead-lettering has failed.
    const echo = state.error ? rhea.message.rejected({}) : state;
    const settle = () => link.queue.settle(delivery.token, outcome, reason);
    unlessRefused(
      () => this.perform(outcome, link, settle) && delivery.update(true, echo.described()),
      (refusal) => delivery.update(true, rhea.message.rejected({ error: errorOf(refusal) }).described()),
    );
    delivery.remote_settled = true;
    setImmediate(() => this.pump());
  }

  onMessage({ receiver: link, message, delivery, format }) {
    const accept = () => delivery.update(true, rhea.message.accepted().described());
    if (/\$(cbs|management)$/.test(link.path)) {
      accept();
      const reply = link.path === '$cbs' ? this.logIn(link, message.body) : this.manage(link, message);
      const id = message.message_id;
      const correlation_id = Buffer.isBuffer(id) ? types.wrap_uuid(id) : id;
      return link.session.find_sender((each) => each.path === link.path).send({ correlation_id, ...reply });
    }
    const encoded = format === BATCH ? [rhea.message.decode(message).body.content].flat() : [message.bytes];
    const store = () => encoded.forEach((bytes) => this.namespace.inlet(link.path).accept(content.parse(bytes)));
    unlessRefused(
      () => this.perform('send', link, store) && accept(),
      (refusal) => delivery.update(true, rhea.message.rejected({ error: errorOf(refusal) }).described()),
    );
    this.pump();
  }

  // A signed token has the rights that its key's name says. The key itself serves as a bearer token.
  logIn(link, token) {
    const fields = Object.fromEntries(token.replace('SharedAccessSignature ', '').split('&').map((f) => f.split('=')));
    const signature = createHmac('sha256', this.key).update(`${fields.sr}\n${fields.se}`).digest('base64');
    const rights = token === this.key ? RIGHTS.all : decodeURIComponent(fields.sig) === signature && RIGHTS[fields.skn];
    link.connection.rights = rights || [];
    if (!rights) this.refusedLogins++;
    return {
      application_properties: {
        'status-code': types.wrap_int(rights ? 202 : 401),
        'status-description': rights ? 'Accepted' : `Invalid token: ${token}`,
      },
    };
  }

  manage(link, request) {
    const reply = { application_properties: { statusCode: types.wrap_int(200) } };
    unlessRefused(
      () => (reply.body = this.operate(link, request.application_properties.operation, request.body)),
      ({ condition, message }) => {
        reply.application_properties = { statusCode: types.wrap_int(410), errorCondition: condition, statusDescription: message };
      },
    );
    return reply;
  }

  operate(link, operation, body) {
    this.require(link, 'Listen');
    const queue = this.namespace.queue(link.path.replace('/$management', ''));
    const tokens = (body['lock-tokens'] ?? []).map((token) => token.toString('hex'));
    const session = link.session.find_sender((each) => each.lock)?.lock;
    queue.expire(Date.now());
    if (body['session-id'] && !queue.holds(session)) {
      throw new Refusal('com.microsoft:session-lock-lost', 'The session lock has expired.');
    }
    switch (operation.replace('com.microsoft:', '')) {
      case 'renew-lock':
        return { expirations: tokens.map((token) => new Date((queue.locked(token).until = queue.lockEnd()))) };
      case 'renew-session-lock':
        return { expiration: new Date((session.until = queue.lockEnd())) };
      case 'update-disposition':
        tokens.forEach((token) => queue.settle(token, DISPOSITIONS[body['disposition-status']], body['deadletter-reason']));
        return {};
      case 'peek-message': {
        const wanted = (m) => m.sequence >= body['from-sequence-number'] && (!session || m.content.session === session.id);
        const first = queue.messages.filter(wanted).slice(0, body['message-count']);
        return { messages: first.map((message) => ({ message: content.encode(message) })) };
      }
      default:
        throw new Refusal('amqp:not-implemented', `The test broker has no ${operation}.`);
    }
  }
}

module.exports = { Wire };
