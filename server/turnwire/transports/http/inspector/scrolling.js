// Keeps the end of the transcript in view, unless the reader has scrolled away from it.

import { byId } from "./dom.js";

const NEAR_PX = 40;

const scroller = byId("scroller");
let following = true;
let lastTop = 0;

export function scrollToEnd() {
  following = true;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
}

scroller.onscroll = () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  if (scrollHeight - scrollTop - clientHeight < NEAR_PX) following = true;
  else if (scrollTop < lastTop) following = false;
  lastTop = scrollTop;
};

const observer = new ResizeObserver(() => following && scrollToEnd());
observer.observe(byId("turns"));
observer.observe(scroller);
