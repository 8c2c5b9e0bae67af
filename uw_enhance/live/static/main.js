// The connection to the server, whose protocol server.py describes, and the buttons.

import { Controls } from "./controls.js";
import { Viewer } from "./viewer.js";

const UPDATE_PERIOD_MS = 250;
const RECONNECT_DELAY_MS = 500;
const SERVER_TIMEOUT_MS = 3000; // it sends its status four times a second
// The next frame is transferred while one is drawn, unless it would wait longer than this for that.
const MAX_PREFETCH_DRAW_MS = 50;
const NOTICE_DURATION_MS = 4000;
const getElement = (id) => document.getElementById(id);
const [viewer, controls] = [new Viewer(), new Controls()];

let socket = null;
let status = null; // the server's latest; null while disconnected
let lastMessageMs = 0;
let hasPendingRequest = false;
let isPrefetching = true;
let drawing = Promise.resolve();
let notice = { text: "", expiryMs: 0 };

function connectSocket() {
  socket = new WebSocket(new URL("socket", location.href).href.replace(/^http/, "ws"));
  socket.binaryType = "arraybuffer";
  socket.onopen = requestFrame;
  socket.onclose = reconnectSocket;
  socket.onmessage = ({ data }) => {
    lastMessageMs = performance.now();
    if (typeof data === "string") handleMessage(JSON.parse(data));
    else handleFrame(data);
  };
  lastMessageMs = performance.now();
  hasPendingRequest = false;
}

function reconnectSocket() {
  socket.onopen = socket.onclose = socket.onmessage = null;
  socket.close();
  socket = status = null;
  viewer.markLost();
  controls.setEnabled(false);
  showStatus();
  setTimeout(connectSocket, RECONNECT_DELAY_MS);
}

function requestFrame() {
  if (hasPendingRequest || document.hidden || socket?.readyState !== WebSocket.OPEN) return;
  hasPendingRequest = true;
  socket.send(JSON.stringify({ request: performance.now(), split: viewer.split }));
}

function handleFrame(message) {
  drawing = drawing.then(async () => {
    const startMs = performance.now();
    hasPendingRequest = false;
    if (isPrefetching) requestFrame();
    await viewer.drawFrame(message).catch(console.error);
    isPrefetching = performance.now() - startMs < MAX_PREFETCH_DRAW_MS;
    requestFrame();
  });
}

function handleMessage(message) {
  if (message.controls) {
    viewer.setSignalTimeout(message.timeout_ms);
    controls.createControls(message.controls, (name, value) => socket.send(JSON.stringify({ name, value })));
  } else if (message.reply) {
    controls.showReply(message.reply);
  } else {
    status = message.status;
    controls.showValues(status.values);
    showStatus();
  }
}

function describeLoss() {
  if (!status) return "no connection to uw-enhance; after a restart, open the URL that it printed";
  if (performance.now() - lastMessageMs > 2 * UPDATE_PERIOD_MS) return "uw-enhance does not respond";
  if (!status.has_signal) return status.input_message || `no video from ${status.input}`;
  return "frames reach this page late; if that continues, lower preview_width";
}

function showStatus() {
  const warnings = [...(status?.warnings ?? [])];
  if (performance.now() < notice.expiryMs) warnings.push(notice.text);
  const list = getElement("warnings");
  if (list.textContent !== warnings.join("")) {
    list.replaceChildren(...warnings.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
  }
  getElement("reason").textContent = viewer.isLive ? "" : describeLoss();
  getElement("input").textContent = status ? `${status.input} · ${status.device}` : "";
  getElement("recording").hidden = !status?.is_recording;
}

async function saveSnapshot() {
  try {
    const response = await fetch("snapshot.png");
    if (!response.ok) throw new Error(await response.text());
    const href = URL.createObjectURL(await response.blob());
    const download = `uw-enhance-${new Date().toISOString().replace(/[-:]/g, "")}.png`;
    Object.assign(document.createElement("a"), { href, download }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    notice = { text: `no snapshot was saved: ${error.message}`, expiryMs: performance.now() + NOTICE_DURATION_MS };
  }
}

function toggleFullScreen() {
  const element = getElement("viewer");
  if (document.fullscreenElement) document.exitFullscreen();
  else if (document.fullscreenEnabled) element.requestFullscreen();
  else element.classList.toggle("maximized"); // Safari on phones and on older tablets
}

getElement("snapshot").onclick = saveSnapshot;
getElement("full-screen").onclick = toggleFullScreen;
document.addEventListener("visibilitychange", () => {
  viewer.markLost();
  requestFrame();
});
setInterval(() => {
  if (socket && performance.now() - lastMessageMs > SERVER_TIMEOUT_MS) reconnectSocket();
  viewer.updateStatistics();
  showStatus();
}, UPDATE_PERIOD_MS);
connectSocket();
