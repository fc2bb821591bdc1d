package slidequery

/** An error whose message gives the cause and the remedy. It has no stack trace. */
class Failure extends RuntimeException {
    /** A Connect status code if the server refused; otherwise 'client' or 'canceled'. */
    final String code

    Failure(String message, String code = 'client') {
        super(message, null, false, false)
        this.code = code
    }

    /** What to tell the user of any error. */
    static String explain(Throwable error) {
        if (error instanceof Failure) return error.message
        if (error instanceof OutOfMemoryError) return 'QuPath ran out of memory. Select a smaller area.'
        "Unexpected ${error}. Please report it, with QuPath's log."
    }
}
