// Outlines the classes of tissue.
//   QuPath script -i SLIDE tissue.groovy --args server=HOST:PORT
// For Run > Run for project, give the arguments here. docs/qupath-scripting.md lists them.
def arguments = ['model=', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('tissue', this, arguments)
