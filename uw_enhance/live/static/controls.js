// One control for each option that the server declares.

const MAX_SLIDER_RANGE = 100; // a wider range gets only a number field

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createInputs({ name, type, limits, choices }) {
  if (type === "bool") return [createElement("input", { id: name, type: "checkbox" })];
  if (!limits) {
    return [createElement("select", { id: name }, ...choices.map((text) => new Option(text)))];
  }
  const [min, max] = limits;
  const range = { min, max, step: type === "int" ? 1 : max > MAX_SLIDER_RANGE ? 0.1 : 0.05 };
  const field = createElement("input", { id: name, type: "number", ...range });
  if (max - min > MAX_SLIDER_RANGE) return [field];
  return [field, createElement("input", { type: "range", ariaLabel: `${name} slider`, ...range })];
}

export class Controls {
  #form = document.getElementById("controls");
  #controls = new Map(); // by option name

  /** Replace the controls by those of `declarations`. A change calls `onChange(name, value)`. */
  createControls(declarations, onChange) {
    this.#form.replaceChildren();
    this.#form.onsubmit = (event) => event.preventDefault();
    for (const declaration of declarations) {
      const { name, description, limits } = declaration;
      const inputs = createInputs(declaration);
      const control = { inputs, output: createElement("output"), pendingCount: 0, typedInput: null };
      for (const input of inputs) {
        const sendValue = () => {
          control.typedInput = null;
          control.pendingCount += 1;
          control.output.value = input.tagName === "SELECT" ? "Loading…" : "";
          const value = limits ? input.valueAsNumber : input.value;
          onChange(name, input.type === "checkbox" ? input.checked : value);
        };
        input[input.type === "range" ? "oninput" : "onchange"] = sendValue;
        if (input.type === "number") {
          input.oninput = () => (control.typedInput = input);
          input.onblur = () => (control.typedInput = null);
        }
      }
      this.#controls.set(name, control);
      const label = createElement("label", { htmlFor: name }, name);
      const help = createElement("small", {}, description);
      this.#form.append(createElement("div", { className: "control" }, label, ...inputs, help, control.output));
    }
  }

  /** Show the server's `values`, except in a control that the user is changing. */
  showValues(values) {
    for (const [name, value] of Object.entries(values)) {
      const { inputs, pendingCount, typedInput } = this.#controls.get(name);
      if (pendingCount || typedInput) continue;
      for (const input of inputs) {
        if (input.type === "checkbox") input.checked = value;
        else if (input.value !== String(value)) input.value = value;
      }
    }
  }

  /** Show the server's reply to a change of option `name`. */
  showReply({ name, error }) {
    const control = this.#controls.get(name);
    control.pendingCount -= 1;
    control.output.value = error ?? "";
  }

  /** Enable or disable every control. */
  setEnabled(isEnabled) {
    for (const element of this.#form.elements) element.disabled = !isEnabled;
  }
}
