// What a Service Bus queue or subscription does with messages and locks. Nothing here knows the wire.
'use strict';
const { randomBytes } = require('crypto');

class Refusal extends Error {
  constructor(condition, description) {
    super(description);
    this.condition = condition;
  }
}

class Queue {
  constructor(options, isDeadLetterQueue = false) {
    this.options = options;
    this.messages = [];
    this.lastSequence = 0;
    this.sessionLocks = new Map();
    this.deadLetters = isDeadLetterQueue ? null : new Queue({ ...options, sessions: false }, true);
  }

  add(content) {
    this.messages.push({ content, sequence: ++this.lastSequence, enqueued: Date.now(), deliveries: 0 });
  }

  lockEnd() {
    return Date.now() + this.options.lock_duration * 1000;
  }

  lockNext(session) {
    const message = this.messages.find((m) => !m.token && (!session || m.content.session === session.id));
    if (message) Object.assign(message, { token: randomBytes(16).toString('hex'), until: this.lockEnd() });
    return message;
  }

  locked(token) {
    this.expire(Date.now());
    const message = this.messages.find((m) => m.token === token);
    if (message) return message;
    const kind = this.options.sessions ? 'session' : 'message';
    throw new Refusal(`com.microsoft:${kind}-lock-lost`, `The ${kind} lock is no longer valid.`);
  }

  settle(token, outcome, reason) {
    const message = this.locked(token);
    if (outcome === 'complete') this.remove(message);
    else if (outcome === 'dead_letter') this.deadLetter(message, reason);
    else this.unlock(message, outcome === 'abandon');
  }

  remove(message) {
    this.messages.splice(this.messages.indexOf(message), 1);
  }

  deadLetter(message, reason) {
    this.remove(message);
    this.deadLetters.messages.push({ ...message, token: null, reason });
  }

  unlock(message, counts) {
    message.token = null;
    if (counts && ++message.deliveries >= this.options.max_delivery_count && this.deadLetters) {
      this.deadLetter(message, 'MaxDeliveryCountExceeded');
    }
  }

  lockSession(wanted) {
    const id = wanted ?? this.messages.find((m) => !this.sessionLocks.has(m.content.session))?.content.session;
    if (id === undefined || this.sessionLocks.has(id)) return undefined;
    this.sessionLocks.set(id, { id, until: this.lockEnd() });
    return this.sessionLocks.get(id);
  }

  holds(session) {
    return Boolean(session) && this.sessionLocks.get(session.id) === session;
  }

  unlockSession(session, counts) {
    if (!this.holds(session)) return;
    this.sessionLocks.delete(session.id);
    this.messages.filter((m) => m.token && m.content.session === session.id).forEach((m) => this.unlock(m, counts));
  }

  expire(now) {
    if (this.options.sessions) {
      [...this.sessionLocks.values()].filter((s) => s.until <= now).forEach((s) => this.unlockSession(s, true));
    } else {
      this.messages.filter((m) => m.token && m.until <= now).forEach((m) => this.unlock(m, true));
    }
  }
}

// What senders address: a queue's one Queue, or a topic's one for each subscription.
class Inlet {
  constructor(options, queues) {
    this.options = options;
    this.queues = queues;
    this.seen = new Map();
    this.sends = 0;
  }

  accept(content) {
    const { max_size, duplicate_window, sessions } = this.options;
    this.sends++;
    if (content.size > max_size) {
      throw new Refusal('amqp:link:message-size-exceeded', `${content.size} bytes exceed the limit of ${max_size}.`);
    }
    if (sessions && !content.session) throw new Refusal('amqp:not-allowed', 'The message has no SessionId.');
    if (duplicate_window && content.id) {
      if (Date.now() - this.seen.get(content.id) < duplicate_window * 1000) return;
      this.seen.set(content.id, Date.now());
    }
    this.queues.forEach((queue) => queue.add(content));
  }
}

class Namespace {
  constructor() {
    this.inlets = new Map();
    this.queues = new Map();
  }

  create(name, subscriptions, options) {
    const paths = subscriptions ? subscriptions.map((each) => `${name}/subscriptions/${each}`) : [name];
    const queues = paths.map((path) => {
      const queue = new Queue(options);
      this.queues.set(path.toLowerCase(), queue).set(`${path.toLowerCase()}/$deadletterqueue`, queue.deadLetters);
      return queue;
    });
    this.inlets.set(name.toLowerCase(), new Inlet(options, queues));
  }

  inlet(path) {
    return found(this.inlets, path);
  }

  queue(path) {
    return found(this.queues, path);
  }

  expire(now) {
    this.queues.forEach((queue) => queue.expire(now));
  }
}

function found(map, path) {
  if (map.has(path.toLowerCase())) return map.get(path.toLowerCase());
  throw new Refusal('amqp:not-found', `There is no entity '${path}'.`);
}

module.exports = { Namespace, Refusal };
