// A dry run that follows a form, so that what is then done is what was shown.

const TYPING_PAUSE_MS = 350;
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export class Preview {
  reply = null;
  problem = null;
  /** Whether the answer became another just as it was confirmed. */
  changed = false;
  /** Whether it was confirmed and no reply came. Until the next edit, only that same request is sent. */
  unanswered = false;
  #key = newKey();
  #begun = 0;
  #finished = -1;
  #typing = null;

  /** `run` does the dry run, or returns null while there is nothing to ask. */
  constructor(run, redraw) {
    Object.assign(this, { run, redraw });
  }

  get fresh() {
    return this.#finished === this.#begun;
  }

  edited() {
    this.#begun += 1;
    this.#key = newKey();
    this.unanswered = false;
    clearTimeout(this.#typing);
    this.#typing = setTimeout(() => this.check(), TYPING_PAUSE_MS);
  }

  async check() {
    if (this.unanswered) return;
    clearTimeout(this.#typing);
    const turn = ++this.#begun;
    const outcome = { reply: null, problem: null, changed: false };
    try {
      outcome.reply = await this.run();
    } catch (problem) {
      outcome.problem = problem;
    }
    if (turn !== this.#begun) return;
    this.#finished = turn;
    Object.assign(this, outcome);
    this.redraw();
  }

  /**
   * Asks again, and calls `act(reply, idempotencyKey)` if `same(shown, reply)`. Otherwise it resolves to
   * nothing, and the new answer is there to be confirmed.
   */
  async confirm(same, act) {
    const [shown, key] = [this.reply, this.#key];
    await this.check();
    if (key !== this.#key || !this.fresh) return null;
    if (!this.unanswered && !(this.reply && same(shown, this.reply))) {
      this.changed = true;
      return null;
    }
    try {
      const done = await act(this.reply, key);
      this.unanswered = false;
      return done;
    } catch (problem) {
      this.unanswered = problem.unanswered && key === this.#key;
      throw problem;
    }
  }

  /** After what was confirmed was refused or undone. */
  async askAgain() {
    this.#key = newKey();
    await this.check();
    this.changed = true;
  }
}
