// One plot in a card. It fetches and draws only while it is in sight.

import { h, update } from "../lib/dom.js";
import { loadPlotly } from "../lib/plotly.js";
import { isDark } from "../lib/theme.js";
import { report } from "../lib/toasts.js";

const LIGHT = "#4f46e5 #e8710a #0d9488 #db2777 #0284c7 #65a30d #9333ea #a16207 #dc2626 #64748b".split(" ");
const DARK = "#9a9cff #fb9d4b #2dd4bf #f472b6 #38bdf8 #a3e635 #d09bff #facc15 #f87171 #94a3b8".split(" ");
// Without the mode bar, which has a button that sends the data to plotly's cloud.
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: "autosize" };

/** For plotly. @param {number} index */
export const color = (index) => (isDark() ? DARK : LIGHT)[index % LIGHT.length];

/** The same for CSS, where it follows the theme. @param {number} index */
export const cssColor = (index) => `light-dark(${LIGHT[index % LIGHT.length]}, ${DARK[index % LIGHT.length]})`;

/** Plotly reads tags, entities and %{…} in labels, so users' text must pass through here. @param {string} text */
export const plain = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

/**
 * @param {string} title @param {AbortSignal} signal
 * @param {() => Figure | Promise<Figure>} describe Called whenever the plot is to be drawn.
 * @param {{tall?: boolean, help?: string, onzoom?: (range: [number, number] | null) => void}} options
 */
export function chart(title, signal, describe, { tall, help, onzoom } = {}) {
  const note = h("small");
  /** @type {any} */
  const plot = h("div", { class: "plot", role: "img", "aria-label": `Plot of ${title}` });
  const caption = h(
    "figcaption",
    {},
    h("div", { class: "row apart" }, h("h3", {}, title), note),
    help && h("small", {}, help),
  );
  const element = h("figure", { class: `card chart ${tall ? "tall" : ""}` }, caption, plot);
  let [visible, stale, turn, drawn] = [false, true, 0, ""];

  async function draw() {
    stale = !visible;
    if (stale) return;
    const mine = ++turn;
    const [Plotly, figure] = await Promise.all([loadPlotly(), describe()]);
    if (signal.aborted || mine !== turn) return;
    const first = !plot.on;
    update(note, figure.note);
    const layout = layoutOf(figure, element, note, Boolean(onzoom));
    const wanted = JSON.stringify([figure.traces, layout]);
    if (wanted === drawn) return; // most of a live view's plots are as they were
    drawn = wanted;
    await Plotly.react(plot, figure.traces, layout, CONFIG);
    if (!first) return;
    signal.addEventListener("abort", () => setTimeout(() => Plotly.purge(plot), 1000)); // once it has left the screen
    plot.on("plotly_relayout", (/** @type {Record<string, number>} */ change) => {
      drawn = "";
      if ("xaxis.range[0]" in change) onzoom?.([change["xaxis.range[0]"], change["xaxis.range[1]"]]);
    });
    plot.on("plotly_doubleclick", () => onzoom?.(null));
  }

  // A redraw would end a drag that is under way.
  const redraw = () => (plot._dragging ? undefined : draw().catch(report));
  const sight = new IntersectionObserver((entries) => {
    visible = entries.at(-1)?.isIntersecting ?? false;
    if (visible && stale) redraw();
  });
  const size = new ResizeObserver(() => plot.layout && plot.layout.width !== plot.clientWidth && redraw());
  sight.observe(element);
  size.observe(plot);
  addEventListener("theme", redraw, { signal });
  signal.addEventListener("abort", () => {
    sight.disconnect();
    size.disconnect();
  });
  return { element, redraw };
}

/** @param {Figure} figure @param {HTMLElement} card @param {HTMLElement} note @param {boolean} zooms */
function layoutOf({ x, y, layout }, card, note, zooms) {
  const { backgroundColor, borderTopColor: line, color: text, fontFamily: family } = getComputedStyle(card);
  const plot = /** @type {HTMLElement} */ (card.lastElementChild);
  const axis = { gridcolor: line, linecolor: line, zeroline: false, automargin: true, nticks: 6, ticklabelstandoff: 4 };
  return {
    width: plot.clientWidth,
    height: plot.clientHeight,
    margin: { l: 44, r: 10, t: 10, b: 28 },
    paper_bgcolor: backgroundColor,
    plot_bgcolor: backgroundColor,
    font: { family, size: 11, color: getComputedStyle(note).color },
    hoverlabel: {
      bgcolor: backgroundColor,
      bordercolor: line,
      font: { family, size: 12, color: text },
      namelength: 40,
    },
    showlegend: false,
    dragmode: zooms && matchMedia("(any-pointer: fine)").matches && "zoom", // a finger has to scroll the page
    xaxis: { ...axis, showgrid: false, showline: true, spikethickness: 1, spikedash: "solid", spikecolor: line, ...x },
    yaxis: { ...axis, fixedrange: true, exponentformat: "SI", ...y },
    ...layout,
  };
}
