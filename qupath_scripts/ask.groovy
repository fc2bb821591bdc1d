// Answers a question, as an annotation with its evidence.
//   QuPath script -i SLIDE ask.groovy --args server=HOST:PORT --args "text=How many lymphocytes are there?"
// Its own arguments:
//   text       the question
//   vlm        one of the language models that the server offers
//   follow     true follows up the answers that scope names
//   tidy       true adds no copy of the region, and puts earlier answers aside
// docs/qupath-scripting.md lists the shared arguments. For Run > Run for project, give them all here.
def arguments = ['text=', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('ask', this, arguments)
