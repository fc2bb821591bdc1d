// Answers a question, as an annotation with its evidence.
//   QuPath script -i SLIDE ask.groovy --args server=HOST:PORT --args "text=How many lymphocytes are there?"
// For Run > Run for project, give the arguments here. docs/qupath-scripting.md lists them.
def arguments = ['text=', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('ask', this, arguments)
