// A stand-in for Azure Service Bus. tests/support/broker.py starts it, and steers it with lines of JSON.
'use strict';
const { once } = require('events');
const net = require('net');
const readline = require('readline');
const content = require('./content');
const { Namespace } = require('./entities');
const { Wire } = require('./wire');

const namespace = new Namespace();
const wire = new Wire(namespace, process.argv[2]);

const commands = {
  create: ({ name, subscriptions, options }) => namespace.create(name, subscriptions, options),
  put: ({ name, message }) => namespace.inlet(name).accept(content.fromJson(message)),
  messages: ({ name }) => namespace.queue(name).messages.map(content.toJson),
  take: ({ name }) => namespace.queue(name).messages.splice(0).map(content.toJson),
  sends: ({ name }) => namespace.inlet(name).sends,
  expire_locks: ({ name }) => (name ? namespace.queue(name) : namespace).expire(Infinity),
  go_deaf: () => wire.goDeaf(),
  stall_links: () => wire.stallConsumers(),
  drop_connections: () => wire.dropConnections(),
  fail_next: (fault) => void wire.faults.push(fault),
  refused_logins: () => wire.refusedLogins,
  connections: () => wire.sockets.size,
};

function answer(line) {
  const { command, ...values } = JSON.parse(line);
  try {
    return { result: commands[command](values) ?? null };
  } catch (error) {
    return { error: error.message };
  } finally {
    wire.pump();
  }
}

async function listen(onConnection) {
  const server = net.createServer(onConnection).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return server.address().port;
}

function control(socket) {
  const lines = readline.createInterface(socket).on('error', () => {});
  lines.on('line', (line) => socket.end(`${JSON.stringify(answer(line))}\n`));
}

setInterval(() => {
  namespace.expire(Date.now());
  wire.pump();
}, 25);
process.stdin.on('end', () => process.exit()).resume(); // never outlive the tests
Promise.all([listen((socket) => wire.accept(socket)), listen(control)]).then((ports) => console.log(ports.join(' ')));
