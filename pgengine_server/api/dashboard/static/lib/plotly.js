// The chart library is large, so only views that plot load it.

import { h } from "./dom.js";

/** @type {Promise<any> | undefined} */
let library;

export function loadPlotly() {
  library ??= new Promise((resolve, reject) => {
    const onload = () => resolve(/** @type {any} */ (window).Plotly);
    const onerror = () => {
      library = undefined;
      reject(new Error("plotly.min.js could not be loaded"));
    };
    document.head.append(h("script", { src: "dashboard/plotly.min.js", onload, onerror }));
  });
  return library;
}
