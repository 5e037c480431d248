// Polls the server for workspace changes, except during a drag, or while a dialog is open: a full rerun would erase
// the dialog's uncommitted text.
export default function ({ setTriggerValue }) {
  const timer = setInterval(() => {
    if (!document.hidden && !document.querySelector(":active, [data-testid=stDialog]")) setTriggerValue("beat", true);
  }, 4000);
  return () => clearInterval(timer);
}
