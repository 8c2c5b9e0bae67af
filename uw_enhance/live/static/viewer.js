// The images, their statistics, and the indication that the signal is lost.

const STATISTICS_WINDOW_MS = 2000;
const getElement = (id) => document.getElementById(id);
const setVariable = (name, value) => document.documentElement.style.setProperty(name, value);

export class Viewer {
  split = 0.5; // the fraction of the width that shows the raw frame
  #context = getElement("view").getContext("bitmaprenderer", { alpha: false });
  #samples = []; // the draw time and the latency of recent frames, in milliseconds
  #header = null; // of the frame on the screen
  #timeoutMs = 0;
  #overlayAnimation = null;

  constructor() {
    this.#enableSplit();
  }

  /** Whether the frame on the screen arrived at the server less than the timeout ago. */
  get isLive() {
    return this.#header !== null && performance.now() - this.#header.arrival_ms < this.#timeoutMs;
  }

  /** Show a frame as live only until it is `timeoutMs` old. */
  setSignalTimeout(timeoutMs) {
    // The overlay is hidden only while this animation runs, and each frame rewinds it. Browsers run
    // it off the main thread, so the overlay appears even if this script is blocked or throttled.
    this.#overlayAnimation?.cancel();
    const keyframes = [{ opacity: 0 }, { opacity: 0, offset: 0.5 }, { opacity: 1, offset: 0.5 }, { opacity: 1 }];
    const effect = new KeyframeEffect(getElement("signal-lost"), keyframes, 2 * timeoutMs);
    this.#overlayAnimation = new Animation(effect);
    this.#timeoutMs = timeoutMs;
  }

  /** Decode the server's frame `message`, which is an ArrayBuffer, and draw it. */
  async drawFrame(message) {
    let offset = 4 + new DataView(message).getUint32(0);
    const header = JSON.parse(new TextDecoder().decode(message.slice(4, offset)));
    if (header.map_size) offset += this.#drawMaps(header, new Uint8ClampedArray(message, offset));
    const blob = new Blob([new Uint8Array(message, offset)], { type: "image/jpeg" });
    this.#context.transferFromImageBitmap(await createImageBitmap(blob));
    if (header.width !== this.#header?.width || header.height !== this.#header?.height) {
      setVariable("--aspect-ratio", header.width / header.height);
    }
    if (document.hidden) return;
    const nowMs = performance.now();
    this.#header = header;
    this.#samples.push({ timeMs: nowMs, latencyMs: nowMs - header.arrival_ms });
    this.#overlayAnimation.startTime = Math.min(header.arrival_ms, document.timeline.currentTime);
    if (document.body.classList.contains("lost")) this.updateStatistics();
  }

  /** Show that the signal is lost, without waiting for the timeout. */
  markLost() {
    this.#header = null;
    this.#overlayAnimation?.cancel();
    this.updateStatistics();
  }

  /** Update every text that describes the frames. Call it periodically. */
  updateStatistics() {
    const header = this.isLive ? this.#header : null;
    const sinceMs = header ? performance.now() - STATISTICS_WINDOW_MS : Infinity;
    const samples = (this.#samples = this.#samples.filter(({ timeMs }) => timeMs > sinceMs));
    document.body.classList.toggle("lost", !header);
    document.body.classList.toggle("unenhanced", !header?.is_enhanced);
    document.title = header ? "uw-enhance live" : "SIGNAL LOST";
    getElement("signal-lost").ariaHidden = Boolean(header);
    getElement("size").textContent = header ? `${header.width}×${header.height}` : "";
    let [rate, latency] = ["–", "–"];
    if (samples.length > 1) {
      rate = ((1000 * (samples.length - 1)) / (samples.at(-1).timeMs - samples[0].timeMs)).toFixed(0);
      const latenciesMs = samples.map(({ latencyMs }) => latencyMs).sort((a, b) => a - b);
      latency = latenciesMs[samples.length >> 1].toFixed(0);
    }
    getElement("rate").textContent = `${rate} fps`;
    getElement("latency").textContent = `${latency} ms`;
  }

  /** Draw the maps of `header` from the start of `bytes`, and return the number of bytes used. */
  #drawMaps(header, bytes) {
    const [side, size] = [header.map_size, 4 * header.map_size ** 2];
    ["transmission", "background-light"].forEach((id, index) => {
      const canvas = getElement(id);
      if (canvas.width !== side) canvas.width = canvas.height = side;
      canvas.getContext("2d").putImageData(new ImageData(bytes.slice(index * size, (index + 1) * size), side), 0, 0);
    });
    const color = header.background_light.map((value) => Math.round(255 * value)).join(" ");
    getElement("transmission-mean").textContent = `Mean ${header.transmission.toFixed(2)}`;
    getElement("background-light-mean").textContent = `Mean RGB ${color}`;
    getElement("background-light-swatch").style.background = `rgb(${color})`;
    return 2 * size;
  }

  #enableSplit() {
    const [frame, handle] = [getElement("frame"), getElement("split")];
    const setSplit = (percent) => {
      const clamped = Math.min(Math.max(percent, 0), 100);
      this.split = clamped / 100;
      handle.setAttribute("aria-valuenow", Math.round(clamped));
      setVariable("--split", `${clamped}%`);
    };
    frame.onpointermove = (event) => {
      if (!frame.hasPointerCapture(event.pointerId)) return;
      const { left, width } = frame.getBoundingClientRect();
      setSplit((100 * (event.clientX - left)) / width);
    };
    frame.onpointerdown = (event) => {
      frame.setPointerCapture(event.pointerId);
      frame.onpointermove(event);
    };
    handle.onkeydown = (event) => {
      const step = { ArrowLeft: -5, ArrowRight: 5, Home: -100, End: 100 }[event.key];
      if (step) setSplit(100 * this.split + step);
    };
  }
}
