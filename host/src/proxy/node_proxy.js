// Sends a Node program's connections through the egress proxy. $NODE_OPTIONS loads this file before
// the program, because Node before version 22.21 ignores $HTTPS_PROXY in both `fetch` and `https`.
const net = require('net');
const tls = require('tls');
const {Duplex} = require('stream');

const proxy = new URL(process.env.HTTPS_PROXY || 'http://127.0.0.1:1');
const {connect: plainConnect} = net;
const {connect: secureConnect} = tls;
const toProxy = (...more) => plainConnect({host: proxy.hostname, port: proxy.port}, ...more);

// Returns whether a connection's options name a host outside the sandbox.
function isOutside(options) {
  const host = options?.host ?? options?.hostname;
  return Boolean(host) && !options.socket && !options.socketPath &&
      !/^(localhost|127\.[\d.]+|::1)$/.test(host);
}

// Asks the proxy for a tunnel. Returns the socket, and a stream of the bytes that follow the
// response to the CONNECT.
function tunnel(host, port) {
  const socket = toProxy();
  const stream = new Duplex({
    read: () => socket.resume(),
    write: (bytes, _, done) => socket.write(bytes, done),
    final: (done) => socket.end(done),
    destroy: (error, done) => done(socket.destroy() && error),
  });
  socket.write(`CONNECT ${net.isIPv6(host) ? `[${host}]` : host}:${port} HTTP/1.1\r\n\r\n`);
  let head = Buffer.alloc(0);
  socket.on('data', (bytes) => {
    if (!head) return stream.push(bytes) || socket.pause();
    head = Buffer.concat([head, bytes]);
    const end = head.indexOf('\r\n\r\n');
    if (end < 0) return;
    const line = String(head).split('\r')[0];
    if (!line.includes(' 200 ')) return stream.destroy(new Error(line.slice(9)));
    stream.push(head.subarray(end + 4));
    head = null;
  });
  socket.on('end', () => stream.push(null)).on('error', (error) => stream.destroy(error));
  return {socket, stream};
}

tls.connect = (options, ...more) => {
  if (!isOutside(options)) return secureConnect(options, ...more);
  const {socket, stream} = tunnel(options.host ?? options.hostname, options.port || 443);
  const secure = secureConnect({...options, socket: stream}, ...more);
  // Passing these calls on stops an idle keep-alive connection from keeping the program running.
  for (const name of ['ref', 'unref']) secure[name] = () => socket[name]() && secure;
  return secure;
};

// Plain HTTP needs no tunnel, because the proxy finds the server in the Host header.
net.connect = net.createConnection = (options, ...more) =>
    isOutside(options) ? toProxy(...more) : plainConnect(options, ...more);
