package slidequery

/** An error whose message gives the cause and the remedy. It has no stack trace. */
class Failure extends RuntimeException {
    /** A Connect status code if the server refused; otherwise 'client' or 'canceled'. */
    final String code
    final String reason
    /** Names options as `{option}`, for Remedies to word. It is '' if `reason` says it all. */
    final String remedy

    Failure(String reason, String code = 'client', String remedy = '') {
        super("${reason} ${Remedies.word(remedy, Remedies.SCRIPT)}".toString().strip(), null, false, false)
        this.code = code
        this.reason = reason
        this.remedy = remedy
    }

    /** What to tell the user of any error, in the terms of the window. */
    static String explain(Throwable error) {
        if (error instanceof Failure) return "${error.reason} ${Remedies.word(error.remedy, Remedies.WINDOW)}".toString().strip()
        if (error instanceof OutOfMemoryError) return 'QuPath ran out of memory. Select a smaller area.'
        "Unexpected ${error}. Please report it, with QuPath's log."
    }
}
